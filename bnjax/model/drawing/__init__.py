"""A picture of a network, with its posteriors and findings, as SVG."""

from bnjax.model.drawing.choosing import is_drawable, neighbourhood
from bnjax.model.drawing.picture import Picture, evidence_remark, picture_of

__all__ = ["Picture", "evidence_remark", "is_drawable", "neighbourhood", "picture_of"]
