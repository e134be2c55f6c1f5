"""Keywords, in scripts with and without spaces."""

import pytest

from l1dist.tables.keywords import keywords

# Two classes, and the word that sets each apart.
LANGUAGES = {
    "card weather": ("My CARD is lost|is my card lost?|my cards, my card|the card is old",
                     "what is the weather|my weather app|Weather is bad"),
    "größe preis": ("die Größe passt nicht|die Größe ist klein|welche GRÖẞE ist das",
                    "der Preis ist hoch|die Frage ist der Preis|Preis passt nicht"),
    "信用卡 天气": ("我的信用卡丢了|信用卡被盗了，请帮我|我想挂失信用卡",
                    "明天的天气怎么样|我想知道上海天气|请帮我查天气预报"),
    "カード 天気": ("カードを紛失してください|新しいカードがほしいです|カードは使えますか",
                    "明日の天気を教えてください|東京の天気はどうですか|天気が見たいです"),
    "บัตรเครดิต อากาศ": ("บัตรเครดิตของฉันหาย|ฉันต้องการอายัดบัตรเครดิต|ทำบัตรเครดิตใหม่",
                         "พรุ่งนี้อากาศเป็นอย่างไร|ฉันอยากรู้สภาพอากาศวันนี้|อากาศร้อนไหม"),
    "कार्ड मौसम": ("मेरा कार्ड खो गया है|कार्ड बंद है|नया कार्ड चाहिए",
                   "आज मौसम कैसा है|कल का मौसम|मौसम खराब है"),
}  # fmt: skip


@pytest.mark.parametrize(("expected", "classes"), LANGUAGES.items(), ids=range(len(LANGUAGES)))
def test_the_first_keyword_is_the_whole_word_that_sets_a_class_apart(expected, classes):
    found = keywords([texts.split("|") for texts in classes])
    assert [words[0] for words in found] == expected.split()


def test_shared_words_numbers_and_other_forms_of_a_keyword_are_left_out():
    cards = ["the card 2024", "the cards 2024", "the card", "the cards", "the card"]
    assert keywords([cards, ["the rain"] * 3, ["", "?"], []]) == [["card"], ["rain"], [], []]
