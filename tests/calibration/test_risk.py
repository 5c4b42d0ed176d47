from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.calibration import SCORE, SECOND, agent_traffic, make_traffic, simulate
from sidecar.calibration import logistic
from sidecar.calibration.features import DOUBT_FEATURE
from sidecar.calibration.fitted import Ranking
from sidecar.calibration.risk import learn, ranks
from sidecar.calibration.terms import packed_terms, terms_of
from sidecar.config.flag import ThresholdSettings
from sidecar.domain.turn import ToolUse, Turn


def partly_scored(seed=0):
    """Two scores share the signal, and a third of the answers lack each."""
    world = simulate(np.random.default_rng(seed), 3000, second="half")
    world.features[SCORE][:1000] = world.features[SECOND][2000:] = np.nan
    return world


def test_with_many_labels_the_fit_is_that_of_plain_logistic_regression():
    world = simulate(np.random.default_rng(0), 8000, second="half")
    values = np.column_stack(list(world.features.values()))
    expected = LogisticRegression(C=1e6).fit(values, world.wrong).predict_proba(values)[:, 1]
    found = expit(ranks(Ranking(model=learn(world).model), world))
    assert np.abs(found - expected).mean() < 0.004


def test_an_answer_that_lacks_a_score_is_judged_by_the_rest():
    world = partly_scored()
    risk = learn(world).values
    for rows in np.split(np.arange(3000), 3):
        assert risk[rows].mean() == pytest.approx(world.wrong[rows].mean(), abs=0.02)
        assert roc_auc_score(world.wrong[rows], risk[rows]) > 0.7


@pytest.mark.parametrize("learned", [True, False])
def test_one_answer_ranks_as_it_does_among_many(learned):
    world = partly_scored()
    ranking = (
        Ranking(model=learn(world).model) if learned else Ranking(scales=ThresholdSettings().active)
    )
    together = ranks(ranking, world)
    for row in range(0, len(world), 50):
        values = {name: v[row] for name, v in world.features.items() if not np.isnan(v[row])}
        assert ranking.rank(values) == pytest.approx(together[row], abs=1e-11)


@pytest.mark.slow
def test_noise_does_not_look_predictive_because_labels_are_held_out():
    held_out, in_sample = [], []
    for seed in range(15):
        random = np.random.default_rng(seed)
        noise = {f"sta_s/{n}": random.random(80) for n in range(8)}
        traffic = make_traffic(noise, np.arange(80) < 20, np.zeros(80, bool))
        risk = learn(traffic)
        held_out.append(roc_auc_score(traffic.wrong, risk.values))
        in_sample.append(roc_auc_score(traffic.wrong, ranks(Ranking(model=risk.model), traffic)))
    assert np.mean(held_out) < 0.55 < 0.6 < np.mean(in_sample)


def test_a_score_that_runs_the_wrong_way_is_turned_round():
    world = simulate(np.random.default_rng(1), 500)
    backwards = replace(world, features={SCORE: 2 - world.features[SCORE]})
    assert roc_auc_score(world.wrong, learn(backwards).values) > 0.8


def test_a_constant_score_gives_the_base_rate_and_a_perfect_one_no_certainty():
    wrong = np.arange(40) < 10
    constant = learn(make_traffic({SCORE: np.zeros(40)}, wrong, wrong & False)).model
    assert constant.p_correct({SCORE: 0.0})[0] == pytest.approx(0.75, abs=0.01)
    perfect = learn(make_traffic({SCORE: wrong * 1.0}, wrong, wrong)).model
    p_correct, low, _ = perfect.p_correct({SCORE: 0.0})
    assert low < 0.9 < p_correct < 1


def test_the_average_over_beliefs_is_that_of_numerical_integration():
    random = np.random.default_rng(0)
    x = random.standard_normal(400)
    wrong = 1.0 * (random.random(400) < expit(0.3 * x))
    priors = logistic.Priors(((1.0, 0.5), (0.0, 0.5)), ((0.02, 1.0),), (), 0.5)
    layout = logistic.ColumnLayout(2, 0, 0, np.array([1, 1e-9]), priors)
    values = np.column_stack([np.ones(400), x, np.zeros((400, 2))])
    mean, covariance = logistic.fit(logistic.Examples(values, wrong, np.ones(400)), layout)

    intercept, slope = np.meshgrid(np.linspace(-0.6, 0.6, 41), np.linspace(-0.5, 1.5, 201))
    log_odds = intercept[..., None] + slope[..., None] * x
    likelihood = (wrong * log_odds - np.logaddexp(0, log_odds)).sum(axis=-1)
    prior = sum(np.exp(-(((slope - m) / s) ** 2) / 2) / s for m in (0, 1) for s in (0.1, 1.5))
    posterior = np.exp(likelihood - likelihood.max()) * prior
    expected = np.average(slope, weights=posterior)
    assert mean[1] == pytest.approx(expected, abs=0.01)
    variance = np.average((slope - expected) ** 2, weights=posterior)
    assert covariance[1, 1] == pytest.approx(variance, rel=0.1)


@pytest.mark.parametrize(
    "scale",
    [
        lambda x: 1e-30 * x,
        lambda x: 1e9 - x,
        lambda x: np.exp(-3 * x),
        lambda x: np.where(np.arange(len(x)) % 50, x, 1e308 * np.sign(x)),
    ],
)
def test_an_own_signal_may_have_any_scale_and_direction(scale):
    random = np.random.default_rng(0)
    x = random.standard_normal(400)
    wrong = random.random(400) < expit(2 * x - 1)
    with np.errstate(all="raise", under="ignore"):
        risk = learn(make_traffic({"mine/": scale(x)}, wrong, wrong & False))
    assert roc_auc_score(wrong, risk.values) > roc_auc_score(wrong, x) - 0.02


def worded(size=300):
    """Replies with one word, or runs with one tool, are mostly wrong. Each has a word to itself."""
    random = np.random.default_rng(0)
    traffic, _ = agent_traffic(random, size)
    word, tool = random.random((2, size)) < 0.2
    turns = [
        Turn(
            id=str(n),
            service="shop",
            answer=f"Dear {''.join(chr(97 + int(d)) for d in f'{n:06}')}, it is "
            + ("probably done" if word[n] else "done now"),
            tools=(ToolUse("legacy_lookup" if tool[n] else "lookup"),),
        )
        for n in range(size)
    ]
    wrong = 1.0 * (random.random(size) < np.where(word | tool, 0.8, 0.1))
    terms = np.array([packed_terms(turn) for turn in turns], dtype=object)
    return replace(traffic, wrong=wrong, terms=terms), turns


def test_words_and_tools_that_go_with_errors_are_learned_but_no_rare_word_is_kept():
    traffic, turns = worded()
    risk = learn(traffic)
    assert roc_auc_score(traffic.wrong, risk.values) > 0.8
    assert roc_auc_score(traffic.wrong, learn(traffic, words=False).values) < 0.6
    names = terms_of(turns[0]) - set().union(*map(terms_of, turns[1:]))
    assert names
    assert names.isdisjoint(risk.model.vocabulary.weights)


def test_one_answer_gets_the_risk_that_it_gets_among_many_with_every_kind_of_input():
    traffic, turns = worded()
    traffic = traffic.with_feature("failed_calls/", np.arange(300.0) % 4)
    model = learn(traffic).model
    together = ranks(Ranking(model=model), traffic)
    for row in range(0, 300, 7):
        values = {name: v[row] for name, v in traffic.features.items() if not np.isnan(v[row])}
        assert model.logit(values, terms_of(turns[row])) == pytest.approx(together[row], abs=1e-9)


def test_a_new_model_starts_from_its_service_s_labels_and_leaves_them_if_they_mislead():
    random = np.random.default_rng(1)
    old, new = (agent_traffic(random, size, share_seen=0.0)[0] for size in (800, 300))
    fresh = learn(new.keep_labels(np.zeros(300, bool)), [old])
    assert fresh.borrowed_labels == 800
    assert roc_auc_score(new.wrong, fresh.values) > 0.75
    contrary = new.with_feature("policy/", 1e6 / new.column("policy/"))
    outgrown = learn(contrary, [old])
    assert outgrown.borrowed_labels == 0
    assert roc_auc_score(new.wrong, outgrown.values) > 0.75


def test_volunteers_who_mostly_complain_do_not_raise_the_risk():
    random = np.random.default_rng(2)
    world, risk = agent_traffic(random, 8000)
    volunteered = random.random(8000) < np.where(world.wrong == 1, 0.5, 0.03)
    learned = learn(world.only(DOUBT_FEATURE).keep_labels(world.audit | volunteered))
    assert learned.values.mean() == pytest.approx(risk.mean(), abs=0.035)
