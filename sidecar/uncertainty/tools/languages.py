"""The English for the words that name tools and their fields in other languages."""

import re
import unicodedata

# Whole words, without accents, and stems that end in *. Scripts without spaces match anywhere.
_WORDS = {
    "classify": "clasific* klassifi* classific* classifie sinifland* klasyfik* klasifik* классифи* "
    "分类 分類 분류 تصنيف",
    "predict": "predec* predic* predire predir prever previsao* predizion* vorhersag* voorspel* "
    "предсказ* 预测 預測 予測 예측",
    "sentiment": "sentimiento* sentimento* stimmung* sentyment* duygu* тональност* "
    "情感 感情 情绪 감정 감성",
    "intent": "intencion* intencao intenzione absicht* намерени* 意图 意図 의도",
    "detect": "erkenn* rileva* 检测 识别 検出 判定 감지",
    "label": "etiqueta etiquette etichetta etikett etiket etykieta rotulo clase classe klasse "
    "метка класс 标签 標籤 类别 ラベル クラス 라벨 레이블",
    "labels": "etiquetas etiquettes etichette rotulos clases klassen метки классы",
    "prediction": "prediccion predicao previsao predizione vorhersage предсказание",
    "category": "categoria categorie kategorie kategori kategoria категория カテゴリ",
    "probability": "probabilidad probabilidade probabilite probabilita wahrscheinlichkeit "
    "waarschijnlijkheid prawdopodobienstwo olasilik вероятность 概率 機率 確率 확률 احتمال",
    "probabilities": "probabilidades probabilites wahrscheinlichkeiten вероятности",
    "confidence": "confianza confianca confiance confidenza konfidenz vertrouwen pewnosc guven "
    "уверенность 置信度 信頼度 確信度 신뢰도",
    "score": "puntuacion puntaje pontuacao punteggio 得分 分数 スコア 점수",
    "scores": "puntuaciones puntajes pontuacoes punteggi",
    "result": "resultado resultat risultato ergebnis wynik sonuc результат 结果 結果 결과",
    "results": "resultados resultats risultati ergebnisse результаты",
    "search": "buscar busca busqueda pesquis* recherche* chercher cerca ricerca suche* zoek* "
    "szukaj поиск* 搜索 检索 検索 검색",
    "similarity": "similitud similitude similarite similaridade similarita ahnlichkeit "
    "aehnlichkeit сходство 相似度 類似度 유사도",
    "relevance": "relevancia relevanz pertinence rilevanza релевантность 相关度 関連度",
    "distance": "distancia distanza distanz расстояние 距离 距離",
    "text": "texto texte testo tekst contenido conteudo contenu contenuto inhalt текст "
    "文本 内容 本文 テキスト",
    "documents": "documentos documenti dokumente документы",
    "name": "nombre nome nom naam название имя 名称 名前",
    "address": "direccion adresse endereco indirizzo адрес 地址 住所",
    "get": "obtener obtenir obter ottieni consultar hole holen abrufen получить 获取 取得",
    "weather": "clima meteo wetter* pogoda погод* 天气 天気 날씨",
    "portfolio": "cartera portafolio carteira portefeuille portafoglio depot портфел*",
    "allocation": "asignacion alocacao reparto repartition ripartizione aufteilung anteil* "
    "pesos poids gewichte gewichtung presupuesto 权重 占比 比例 割合",
    "temperature": "temperatur* температура 温度 気温",
    "humidity": "humedad humidite umidita umidade luftfeuchtigkeit feuchtigkeit влажность 湿度",
    "price": "precio prix preis preco prezzo цена 价格 価格",
    "stocks": "acciones aktien acoes azioni акции 股票 株式",
    "bonds": "bonos anleihen obligations obbligazioni облигации 债券 債券",
}
# English words that start with one of those stems.
_ENGLISH = re.compile(r"predict|classif(?:y|i(?:er|ed|es|cation))|temperatures?$")
_UNSPACED = "\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7a3"
_ACCENT = re.compile("(?<=[a-z])[\u0300-\u036f]+")

_PAIRS = [(word, english) for english, words in _WORDS.items() for word in words.split()]
_WHOLE = {word: english for word, english in _PAIRS if not word.endswith("*")}
_STEMS = {word[:-1]: english for word, english in _PAIRS if word.endswith("*")}
_STEM = re.compile("|".join(_STEMS))
_INSIDE = re.compile("|".join(word for word in _WHOLE if re.match(f"[{_UNSPACED}]", word)))

# The names of the classes of a yes-or-no or a sentiment classifier.
CLASS_NAMES = (
    r"(?:positi|negati|pozyty|negaty|poziti)[fvw]\w{0,3}|neutr[aeo]\w{0,3}|si|sim|nao|oui|non|ja"
    r"|nein|nee|evet|hayir|olumlu|olumsuz|verdadero|falso|vrai|faux|wahr|falsch|да|нет"
    r"|(?:позитив|негатив|положительн|отрицательн)\w*"
    r"|正面|负面|負面|积极|消极|中性|是|否|肯定的?|否定的?|ポジティブ|ネガティブ|긍정|부정"
)


def in_english(name: str) -> str:
    """A snake-case name, with the words that are known in English and no Latin accents."""
    if not name.isascii():
        decomposed = unicodedata.normalize("NFD", name.replace("\u0131", "i"))
        name = unicodedata.normalize("NFC", _ACCENT.sub("", decomposed))
        name = _INSIDE.sub(lambda found: f"_{found[0]}_", name)
    return "_".join(_translated(word) for word in name.split("_") if word)


def _translated(word: str) -> str:
    if word in _WHOLE:
        return _WHOLE[word]
    stem = None if _ENGLISH.match(word) else _STEM.match(word)
    return _STEMS[stem[0]] if stem else word
