"""Tell the encoding of bytes, or name the candidates where it cannot be told."""

import codecs
import re

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# What spreadsheets write on Windows, DOS and Macs, and two that they could be taken for.
_CODE_PAGES = [
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "gb18030", "cp949", "cp950", "mac_roman", "cp850", "cp866", "koi8_r", "euc_jp"),
]
_WESTERN = ("àâæçéèêëîïôœùûü", "äöüßé", "áéíóúñüºª", "áàâãçéêíóôõúºª", "àèéìòù", "åäöæøé")
_BORROWED = "àáâãäåçèéêëíîïñóôöúûüß"  # the letters of the foreign words in English text
_GARBLED = re.compile(
    r"""[a-z][À-ÞŠŽŸŒ] | [À-Þ]\d                  # a capital inside a word
    | [^\W\d][¡-¬¯-³¶¸-¿†‡‰ˆ˜‚„‹›][^\W\d]         # a symbol inside a word
    | [À-ÿ]{3} | [^\0-\x7f]{4}                    # a word of another script
    | õ(?!e) | è[aeiou]                           # ő and č, where no Western word has õ and è
    """,
    re.VERBOSE,
)


def likely_encodings(data: bytes, stated: str | None) -> list[str]:
    """One encoding if it is clear, several if they fit alike, and none if none fits.

    Unicode shows itself, so `stated` decides only among the code pages.
    """
    if marked := [name for mark, name in _MARKS.items() if data.startswith(mark)]:
        return marked[:1]
    wide = data.count(0, 0, 1000) > len(data[:1000]) / 10
    if not wide and _is_utf8(data):
        return ["utf-8"]
    if stated:
        return [stated]
    if wide:
        return _best(data[:100_000], ["utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"])
    runs = re.findall(rb"[\x80-\xff]+", data[:5_000_000])
    if sum(map(_is_utf8, runs)) > len(runs) / 4:  # Damaged UTF-8, which no code page would mend.
        return ["utf-8"]
    # The detector samples its input, and would mostly see the lines that every encoding shares.
    telling = b"\n".join([line for line in data.splitlines() if not line.isascii()][:2000])
    if _is_western(telling.decode("cp1252", "replace"), len(telling) / len(data)):
        return ["cp1252"]
    return _best(telling, _CODE_PAGES)


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _is_western(text: str, share_of_file: float) -> bool:
    """Whether this is clean text in one Western alphabet, or English with a few borrowed words.

    The detector cannot tell: it reads the Italian "caffè" as "caffč".
    """
    unusual = re.findall(r"[^\0-\x7f]", text.lower())
    if "\ufffd" in unusual or len(_GARBLED.findall(text)) > len(unusual) / 50:
        return False
    letters = [character for character in unusual if character.isalpha()]
    few = len(letters) / len(text) * share_of_file < 0.005
    alphabets = (*_WESTERN, _BORROWED) if few else _WESTERN
    foreign = min(sum(letter not in alphabet for letter in letters) for alphabet in alphabets)
    return foreign <= len(letters) / 20


def _best(data: bytes, encodings: list[str]) -> list[str]:
    from charset_normalizer import from_bytes

    matches = list(from_bytes(data, cp_isolation=encodings, preemptive_behaviour=False))
    return [
        match.encoding
        for match in matches
        if match.chaos < matches[0].chaos + 0.03 and match.coherence > matches[0].coherence - 0.15
    ]
