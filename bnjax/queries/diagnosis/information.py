"""Mutual information with every candidate, from their posteriors given each state of the target."""

import math

import numpy as np

from bnjax.model.cases import Cases
from bnjax.model.questions import Answer
from bnjax.queries.diagnosis.study import Floats, Study, answer_of, by_state, normalised

# Posteriors that agree to this many digits differ only by rounding.
_ROUNDING = 1e-13
_TINY = np.finfo(np.float64).tiny
_NEARLY_MINUS_ONE = np.nextafter(-1, 0)


def information(study: Study) -> Answer:
    """Return the target's entropy, and its mutual information with each variable, in bits."""
    candidates, size = study.inquiry.variables, study.inquiry.question.columns
    target, variables, columns = study.target, study.variables, candidates.offsets[-1]

    def answer(cases: Cases) -> Answer:
        split, log_weights = by_state(cases, target, size)
        values, logs = study.marginals(split, variables)
        values[logs[:, 0] == -np.inf] = 0
        posterior, log_evidence = normalised(logs.reshape(size, -1) + log_weights)
        given_state = values.T.reshape(columns, size, cases.size)
        nats = np.empty((1 + len(variables), cases.size))
        nats[0] = _entropy(posterior)
        if columns:
            nats[1:] = np.add.reduceat(
                _divergences(given_state, posterior), candidates.offsets[:-1]
            )
        return answer_of(np.minimum(nats, nats[0]) / math.log(2), log_evidence)

    return study.in_blocks(answer, size, columns)


def _entropy(posterior: Floats) -> Floats:
    """The likeliest state's logarithm comes from the others, since it may round to 1."""
    is_likeliest = np.arange(len(posterior))[:, None] == posterior.argmax(axis=0)
    others = np.where(is_likeliest, 0, posterior).sum(axis=0)
    logs = np.where(is_likeliest, np.log1p(-others), np.log(np.maximum(posterior, _TINY)))
    entropy: Floats = abs((posterior * logs).sum(axis=0))
    return entropy


def _divergences(given_state: Floats, posterior: Floats) -> Floats:
    """Return each column's share of the information, given q (columns, target states, cases).

    With m the mixture of the q, it is the mean of q ln(q / m) - (q - m). The last term sums to 0
    over a variable, but it cancels the first one's rounding, so tiny amounts keep their digits.
    """
    mixture = np.einsum("xtc,tc->xc", given_state, posterior)[:, None]
    excess = given_state - mixture
    terms = excess / np.maximum(mixture, _TINY)
    is_real = abs(terms) > _ROUNDING
    np.log1p(np.maximum(terms, _NEARLY_MINUS_ONE, out=terms), out=terms)
    terms *= given_state
    terms -= excess
    terms *= is_real
    shares: Floats = np.einsum("xtc,tc->xc", terms, posterior)
    return shares
