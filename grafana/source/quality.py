"""Answer quality: how much is flagged, why, and which answers."""

from grafana_foundation_sdk.builders.prometheus import Dataquery
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana.source.board import CHOSEN, POSTGRES, Row, board, source_variable
from grafana.source.flagged import flagged_table
from grafana.source.panels import SHARE, distribution, graph, number, query, rate, stored, total

_ANSWERS = f"sidecar_answers_total{{{CHOSEN}}}"
_SETTLED = f"sidecar_settled_total{{{CHOSEN}}}"
_COVERED = f'sidecar_settled_total{{{CHOSEN}, coverage="covered"}}'
_FLAGGED = f"sidecar_flagged_total{{{CHOSEN}}}"
_EXEMPLARS = "A dot is one answer, and links to its review page."


def build() -> Dashboard:
    leading = [_headline(), _releases(), _findings(), _traffic(), _causes(), [flagged_table()]]
    rows = [*leading, _scores(), _tools(), _coverage()]
    postgres = source_variable("postgres", POSTGRES, "Sidecar answers")
    return board("sidecar-quality", "Answer quality", rows, [postgres])


def _headline() -> Row:
    return [
        number("Answers", "Stored in this time range.", "short", total(_ANSWERS)).decimals(0),
        number("Flagged", "Worth a look.", "short", total(_FLAGGED)).decimals(0),
        number(
            "Flagged share", "Of settled answers.", SHARE, f"{total(_FLAGGED)} / {total(_SETTLED)}"
        ),
        number(
            "Coverage",
            "Answers for which something that could show doubt was measured.",
            SHARE,
            f"{total(_COVERED)} / {total(_SETTLED)}",
        ),
    ]


def _releases() -> Row:
    def gauge(name: str, by: str) -> str:
        return stored(f'sidecar_release_{name}{{service=~"$service"}}', f"service, kind, {by}")

    def difference(name: str, legend: str) -> Dataquery:
        about = "{{service}} {{kind}}, by {{basis}}"
        return query(f"100 * {gauge(name, 'basis')}", about + legend)

    change = graph(
        "New release against the one before",
        "In points of the error rate, or by signals of the trouble score. Above 0 is worse.",
        "none",
        difference("difference", ""),
        difference("difference_low", ": at least"),
        difference("difference_high", ": at most"),
        least=None,
    )
    worse = graph(
        "New releases that are worse",
        "1 while a new release, prompt or model is clearly worse. The Compare page says why.",
        "bool_yes_no",
        query(gauge("worse", "release"), "{{service}}: {{kind}} {{release}}"),
    )
    return [change, worse.max(1).decimals(0)]


def _findings() -> Row:
    found = rate(f"sidecar_findings_total{{{CHOSEN}}}", "code")
    return [
        graph(
            "Findings by code",
            f"The share of settled answers that has each kind of finding. {_EXEMPLARS}",
            SHARE,
            query(f"{found} / scalar({rate(_SETTLED)}) > 0", "{{code}}").exemplar(True),
        ),
        distribution(
            "Doubt",
            f"It ranks a service's answers, and is a probability only with labels. {_EXEMPLARS}",
            f"sidecar_doubt_ratio_bucket{{{CHOSEN}}}",
        ),
    ]


def _traffic() -> Row:
    by, legend = "service, model", "{{service}} {{model}}"
    return [
        graph("Traffic", "Answers stored each second.", "cps", query(rate(_ANSWERS, by), legend)),
        graph(
            "Flagged share by service",
            "Of the answers whose scores are final.",
            SHARE,
            query(f"{rate(_FLAGGED, by)} / {rate(_SETTLED, by)}", legend),
        ),
    ]


def _causes() -> Row:
    reasons = rate(f"sidecar_flag_reasons_total{{{CHOSEN}}}", "reason")
    stages = rate(f"sidecar_flag_stages_total{{{CHOSEN}}}", "stage")
    return [
        graph(
            "Flags by reason",
            "The signals that flagged an answer; risk is the one learned from labels.",
            "cps",
            query(f"{reasons} > 0", "{{reason}}"),
        ),
        graph(
            "Stage in doubt",
            "The call, the tool's result, the model's reply, or the user's reaction.",
            "cps",
            query(stages, "{{stage}}"),
        ),
    ]


def _scores() -> Row:
    entropies = rate(f"sidecar_entropy_nats_bucket{{{CHOSEN}}}", "score, le")
    certainties = rate(f"sidecar_certainty_ratio_bucket{{{CHOSEN}}}", "score, le")
    return [
        graph(
            "Entropies, 90th percentile",
            f"In nats; higher is more doubtful. {_EXEMPLARS}",
            "none",
            query(f"histogram_quantile(0.9, {entropies})", "{{score}}").exemplar(True),
        ),
        graph(
            "Certainties, 10th percentile",
            f"Lower is more doubtful. {_EXEMPLARS}",
            SHARE,
            query(f"histogram_quantile(0.1, {certainties})", "{{score}}").exemplar(True),
        ),
    ]


def _tools() -> Row:
    summed, count = (
        rate(f'sidecar_tool_entropy_nats_{part}{{service=~"$service"}}', "tool")
        for part in ("sum", "count")
    )
    return [
        distribution(
            "Tool entropy",
            f"Answers by the summed entropy of their tools, in nats. {_EXEMPLARS}",
            f'sidecar_entropy_nats_bucket{{{CHOSEN}, score="tool_entropy"}}',
        ),
        graph(
            "Mean entropy by tool",
            "In nats, over all models.",
            "none",
            query(f"{summed} / {count}", "{{tool}}"),
        ),
    ]


def _coverage() -> Row:
    missing = rate(f"sidecar_missing_scores_total{{{CHOSEN}}}", "score, reason")
    return [
        graph(
            "Coverage by reason",
            "The share of answers that is covered, and why the others could not be judged.",
            SHARE,
            query(f"{rate(_SETTLED, 'coverage')} / scalar({rate(_SETTLED)}) > 0", "{{coverage}}"),
        ),
        graph(
            "Missing scores",
            "The share of answers that lacks each of the papers' scores, which are optional.",
            SHARE,
            query(f"{missing} / scalar({rate(_SETTLED)}) > 0", "{{score}}: {{reason}}"),
        ),
    ]
