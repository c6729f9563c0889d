import pytest

from sheaflens.data import read_pairs
from sheaflens.errors import InputError

HEADER = ("sentence1", "sentence2")


@pytest.mark.parametrize(
    ("encoding", "pair"),
    [
        ("cp1252", ("Il caffè è già pronto.", "Può berlo adesso.")),
        ("cp1252", ("It’s “fine” – really…", "It costs £5, or €6.")),
        ("cp1251", ("Магазин открывается в девять.", "Он работает с девяти утра.")),
        ("cp1253", ("Το κατάστημα ανοίγει στις εννέα.", "Το τρένο άργησε πολύ.")),
        ("gbk", ("商店九点开门。", "火车晚点了很久。")),
    ],
)
def test_a_clear_encoding_needs_no_option(write_rows, encoding, pair):
    assert list(read_pairs(write_rows([HEADER, pair], encoding=encoding))) == [pair]


@pytest.mark.parametrize(
    ("encoding", "pair"),
    [
        ("cp1250", ("Obchod otevírá v devět hodin.", "Vlak měl velké zpoždění.")),
        ("cp1250", ("Vlak je jučer kasnio.", "Tako reče čovjek.")),
        ("cp1254", ("Mağaza saat dokuzda açılıyor.", "Tren çok geç kaldı.")),
        ("mac_roman", ("It’s late at the café.", "The hour is late.")),
    ],
)
@pytest.mark.parametrize("english", [0, 11])
def test_an_ambiguous_encoding_is_never_guessed(
    write_rows, refusal, pairs, english, encoding, pair
):
    path = write_rows([HEADER, *pairs[:english], pair], encoding=encoding)
    try:
        assert read_pairs(path)[-1] == pair
    except InputError:
        assert all(word in refusal(read_pairs, path) for word in ("ambiguous", "--encoding"))
    read = read_pairs(path, encoding=encoding)
    assert read[-1] == pair
    assert f"as {encoding}:" in read.source.describe()


def test_a_stated_encoding_spoils_no_unicode_file(write_rows, pairs):
    assert list(read_pairs(write_rows([HEADER, *pairs]), encoding="cp1251")) == pairs
    with pytest.raises(InputError, match="Unknown encoding 'ansi7'"):
        read_pairs(encoding="ansi7")
