import pytest
from scipy import stats

from tests.support.assessing import reading


@pytest.mark.parametrize(
    ("tool", "result"),
    [
        ("analisis_de_sentimiento", {"bueno": 0.52, "malo": 0.48}),
        ("t", {"positivo": 0.52, "negativo": 0.48}),
        ("t", {"positif": "0,52", "négatif": "0,48"}),
        ("t", {"ja": "52 %", "nein": "48 %"}),
        ("t", {"正面": 0.52, "负面": 0.48}),
        ("Klassifizierung", {"Hund": 52, "Katze": 48}),
        ("классификатор", {"кот": 0.52, "пёс": 0.48}),
        ("感情分析", {"喜び": 0.52, "怒り": 0.48}),
        ("t", {"etiqueta": "gato", "confianza": 0.52}),
        ("t", {"Klasse": "Hund", "Wahrscheinlichkeiten": {"Hund": 0.52, "Katze": 0.48}}),
        ("t", {"résultat": {"probabilités": {"chat": 0.52, "chien": 0.48}}}),
        ("t", [{"etiqueta": "a", "puntuación": 0.52}, {"etiqueta": "b", "puntuación": 0.48}]),
        ("t", {"标签": "猫", "置信度": 0.52}),
        ("t", {"라벨": "고양이", "확률": 0.52}),
    ],
    ids=ascii,
)
def test_a_classifier_is_read_in_other_languages(tool, result):
    found = reading(tool, result)
    assert (found.kind, found.entropy) == ("categorical", pytest.approx(stats.entropy([52, 48])))


@pytest.mark.parametrize(
    ("tool", "result"),
    [
        ("tunnista_elain", {"kissa": 0.52, "koira": 0.48}),
        ("t", {"tulos": {"kissa": 0.52, "koira": 0.48}, "versio": 3}),
        ("t", {"luokka": "a", "kissa": 0.52, "koira": 0.48}),
        ("t", [{"luokka": "kissa", "arvo": 0.52}, {"luokka": "koira", "arvo": 0.48}]),
        ("t", [["kissa", 0.52], ["koira", 0.48]]),
        ("t", {"luokat": ["kissa", "koira"], "todennäköisyydet": [0.52, 0.48]}),
        ("t", {"positivo": 52, "negativo": 48}),
        ("t", {"κατηγορία": "γάτα", "βεβαιότητα": 0.52}),
    ],
    ids=ascii,
)
def test_shares_that_no_known_word_explains_are_unknown_not_certain(tool, result):
    found = reading(tool, result)
    assert (found.kind, found.entropy) == ("unknown", None)
    assert "set kind" in found.reason


@pytest.mark.parametrize(
    ("tool", "result"),
    [
        ("t", {"temperatura": 0.7, "humedad": 0.3}),
        ("obtener_cartera", {"ACS": 0.5, "BBVA": 0.3, "SAN": 0.2}),
        ("t", {"Aktien": 0.6, "Anleihen": 0.3, "Bargeld": 0.1}),
        ("天气", {"晴": 0.5, "雨": 0.3, "雪": 0.2}),
        ("t", {"名称": "茶", "价格": 0.5}),
    ],
    ids=ascii,
)
def test_look_alikes_in_other_languages_are_not_distributions(tool, result):
    assert reading(tool, result).kind == "deterministic"
