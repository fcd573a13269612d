"""A picture of a network, with its posteriors and findings, as SVG."""

from bnjax.model.drawing.choosing import is_drawable, neighbourhood
from bnjax.model.drawing.picture import Picture, picture_of
from bnjax.model.drawing.scene import Scene

__all__ = ["Picture", "Scene", "is_drawable", "neighbourhood", "picture_of"]
