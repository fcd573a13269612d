"""The commands that query a model. Each takes its arguments and returns an exit code."""

import sys
from argparse import Namespace
from functools import partial

from bnjax import InvalidQuery
from bnjax.model.results import Result
from bnjax_service.cli import options, output, sources
from bnjax_service.cli.demo import demo
from bnjax_service.cli.info import info
from bnjax_service.cli.reports import (
    AssignmentReport,
    JointReport,
    MarginalsReport,
    Report,
    SampleReport,
)

_UNANSWERED = 3


def query(arguments: Namespace) -> int:
    """print posteriors or the most probable assignments, given evidence"""
    task, top = arguments.task, arguments.top
    with sources.answerer_of(arguments) as model:
        cases = sources.cases_of(arguments, model)
        variables = sources.variables_of(arguments, model.domain)
        do, method = sources.settings(arguments.do, model.domain), arguments.method
        if variables is not None and task in ("evidence", "mpe"):
            raise InvalidQuery(f"the task {task} takes no variables; for some alone, use map")
        if top is not None and task not in ("mpe", "map"):
            raise InvalidQuery("--top is for the tasks mpe and map")
        report: Report[Result]
        if task in ("mpe", "map"):
            ranked = model.top(1 if top is None else top, cases, variables, do=do, method=method)
            report = AssignmentReport(ranked, model.domain, task, is_ranking=top is not None)
        elif task == "joint":
            report = JointReport(model.joint(cases, variables, do=do, method=method))
        else:
            wanted = [] if task == "evidence" else variables
            result = model.marginals(cases, wanted, do=do, method=method)
            report = MarginalsReport(result, cases, model.domain)
    return _deliver(report, arguments)


def sample(arguments: Namespace) -> int:
    """draw independent samples from the posterior"""
    with sources.answerer_of(arguments) as model:
        samples = model.sample(
            arguments.count,
            sources.cases_of(arguments, model),
            sources.variables_of(arguments, model.domain),
            do=sources.settings(arguments.do, model.domain),
            method=arguments.method,
            seed=arguments.seed,
        )
    return _deliver(SampleReport(samples), arguments)


def explain(arguments: Namespace) -> int:
    """print how a query would be answered, and its cost"""
    with sources.answerer_of(arguments) as model:
        plan = model.explain(
            sources.cases_of(arguments, model),
            [] if arguments.task == "evidence" else sources.variables_of(arguments, model.domain),
            do=sources.settings(arguments.do, model.domain),
            task={"evidence": "marginals", "mpe": "map"}.get(arguments.task, arguments.task),
            order=arguments.order,
        )
    output.write(map(output.printable, str(plan).split("\n")), None)
    return 0


def _deliver(report: Report[Result], arguments: Namespace) -> int:
    output.write(report.lines(output.format_of(arguments)), arguments.output)
    impossible = report.result.impossible
    if not impossible.any():
        return 0
    count = f"{impossible.sum():,} of {len(impossible):,} cases"
    print(f"bnjax: the evidence is impossible in {count}", file=sys.stderr)
    return _UNANSWERED


_ASKING = [
    options.add_model,
    options.add_variables,
    options.add_evidence,
    options.add_server,
    options.add_engine,
]
COMMANDS: options.Commands = {
    demo: [options.add_output],
    query: [
        *_ASKING,
        options.add_task,
        options.add_top,
        options.add_method,
        partial(options.add_output, formats=(*output.FORMATS, "uai")),
    ],
    sample: [*_ASKING, options.add_draws, options.add_method, options.add_output],
    explain: [*_ASKING, options.add_task, options.add_order],
    info: [options.add_model, options.add_structure, options.add_server, options.add_output],
}
