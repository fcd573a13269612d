"""A picture of a network, with its posteriors and findings, as SVG."""

from bnjax.model.drawing.choosing import is_drawable, neighbourhood
from bnjax.model.drawing.picture import Picture, picture_of

__all__ = ["Picture", "is_drawable", "neighbourhood", "picture_of"]
