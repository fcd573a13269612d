"""Diagnosis: each inquiry is a few batches for the engine's solvers, and some arithmetic."""

import dataclasses
from collections.abc import Hashable

import numpy as np

from bnjax.model.inquiries import Topic
from bnjax.model.questions import Answer
from bnjax.queries.diagnosis.conflict import conflict
from bnjax.queries.diagnosis.contradiction import contradiction
from bnjax.queries.diagnosis.information import information
from bnjax.queries.diagnosis.sensitivity import sensitivity
from bnjax.queries.diagnosis.study import Study
from bnjax.queries.diagnosis.withdrawal import why
from bnjax.queries.router import Router

_TOPICS = {
    Topic.INFORMATION: information,
    Topic.WHY: why,
    Topic.CONFLICT: conflict,
    Topic.CONTRADICTION: contradiction,
    Topic.SENSITIVITY: sensitivity,
}


def diagnose(study: Study) -> Answer:
    """Answer an inquiry for every case. Diagnoses are differences, so they take float64."""
    router = study.router

    def precise(name: Hashable) -> Router:
        setup = dataclasses.replace(router.setup, dtype=np.dtype(np.float64))
        return Router(router.structure, name, setup)

    if router.setup.dtype != np.float64:
        study = dataclasses.replace(study, router=study.kept("float64", precise, 0))
    return _TOPICS[study.inquiry.topic](study)
