"""What `sidecar import` prints when it ends."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

import typer

from sidecar.answers.context import Context
from sidecar.answers.presenting import present
from sidecar.answers.writing_back import enqueue_scores
from sidecar.cli.score_table import ScoreTable
from sidecar.cli.terminal import counted, printable
from sidecar.config.settings import Settings
from sidecar.ingest.importing.storing import ImportCounts
from sidecar.ingest.importing.summary import ImportSummary, answer_ids, summarise_import

_NAMES_SHOWN = 8


def show_import(
    context: Context, counts: ImportCounts, began: datetime, write_back: bool, from_api: bool
) -> None:
    batches = answer_ids(context, counts)
    for ids in batches if write_back else ():
        with context.transaction() as tx:
            enqueue_scores(tx.connection, ids, (), tx.settings, tx.now)
    summary = summarise_import(context, batches, began)
    if summary.worst:
        typer.echo("The most doubtful answers:")
        table = ScoreTable()
        for scored in summary.worst:
            table.add(present(scored))
        table.close(with_advice=False)
    lines = [
        *(_of_answers(summary) if summary.answers else [_why_none(counts, from_api)]),
        *_of_scores(counts, summary, context.settings),
        *_of_retention(summary, context.settings, began),
    ]
    if counts.refused:
        lines.append(f"{counted(counts.refused, 'input')} refused, as listed above.")
    if summary.answers:
        action = "Review them and write back their scores" if write_back else "Review them"
        lines.append(f"{action} with `sidecar serve` on {context.database}.")
    for line in lines:
        typer.echo(printable(line))


def _why_none(counts: ImportCounts, from_api: bool) -> str:
    if counts.spans and counts.trace_rows == counts.spans:
        return (
            "No answers found: these are Langfuse's traces without their observations, which hold "
            "the model calls. Export the observations too, or use --from langfuse."
        )
    if counts.spans:
        return (
            f"No answers found in {counted(counts.spans, 'span')}: none holds a model call, or "
            "they were erased. `sidecar doctor FILE...` says what traces lack."
        )
    return "No traces found." + (" Check the project, or pass an earlier --since." * from_api)


def _of_answers(summary: ImportSummary) -> Iterator[str]:
    yield (
        f"{counted(summary.answers, 'answer')} from {summary.first:%Y-%m-%d} to "
        f"{summary.last:%Y-%m-%d}: {summary.new:,} new, {summary.flagged:,} flagged "
        f"({summary.flagged / summary.answers:.0%}), {summary.labelled:,} labelled."
    )
    yield f"Services: {_listed(summary.services)}."
    if summary.findings:
        yield f"Findings in flagged answers: {_listed(summary.findings)}."
    for symptom, count in summary.misread.most_common():
        yield f"Answers that {symptom}: {count:,}. `sidecar doctor` names the cause."


def _of_scores(counts: ImportCounts, summary: ImportSummary, settings: Settings) -> Iterator[str]:
    if counts.labels or counts.signals:
        yield f"Scores: {counted(counts.labels, 'label')}, {counted(counts.signals, 'signal')}."
    if counts.waiting:
        yield (
            f"{counted(counts.waiting, 'score')} found no answer, and will wait for one for "
            f"{settings.feedback.pending_for.days} days."
        )
    advice = {
        True: "People's scores that were left out: {}. If one says whether an answer was right, "
        "run again with --label NAME.",
        False: "Other scores that were left out: {}. Take one with --label NAME or --signal NAME.",
    }
    for by_people, line in advice.items():
        names = Counter({name: n for (name, kind), n in counts.unused.items() if kind == by_people})
        if names:
            yield line.format(_listed(names))
    if summary.too_old_to_learn_from:
        yield (
            f"Calibration will pass over {counted(summary.too_old_to_learn_from, 'label')} on "
            f"answers older than {settings.calibration.window.days} days, unless you widen "
            "[calibration] window."
        )


def _of_retention(summary: ImportSummary, settings: Settings, now: datetime) -> Iterator[str]:
    privacy = settings.privacy
    if not summary.new:
        return
    if not privacy.store_text:
        yield "No text was stored, since [privacy] store_text is false."
        return
    yield (
        f"Retention counts from now: text is kept until {now + privacy.text_period:%Y-%m-%d}, and "
        f"answers with no label until {now + privacy.keep_scores:%Y-%m-%d}."
    )
    if summary.new_without_text:
        yield (
            f"Stored without text: {counted(summary.new_without_text, 'answer')} as old as those "
            "that this database has already deleted for their age ([privacy] keep_scores)."
        )


def _listed(counts: Counter[str]) -> str:
    shown = [f"{printable(name, 60)} ({n:,})" for name, n in counts.most_common(_NAMES_SHOWN)]
    more = len(counts) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")
