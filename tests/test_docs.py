"""Run the examples of the README and the manual, and follow their links.

Commands run as written, with smaller samples, in a folder where the names of the small models lead
to one random model of GPT-2's depth. Those for larger models are only parsed.
"""

import csv
import doctest
import json
import re
import shlex
from contextlib import chdir
from pathlib import Path

import pytest
import torch
import transformers
import typer
from helpers import run_cli

import sheaflens as sl
from sheaflens import cli
from sheaflens.data import files

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GPT2 = "openai-community/gpt2"
DISTILLED, SMOL = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = (GPT2, DISTILLED, SMOL, "MODEL")
SMALLER = {
    "analyze": "--texts 4 --controls 2",
    "influence": "--texts 4 --controls 2",
    "audit": "--prompts 10 --nulls 19 --no-evidence",
    "steer": "--n-prompts 20 --max-new-tokens 2",
    "lens": "--prompts 40 --random 19 --probes 1",
    "locate": "--prompts 8 --random 19 --positions end",
    "topology": "--points 20 --draws 39",
    "reproduce": "--quick --only spectrum",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text("utf-8"), re.S | re.M)


def commands(page):
    """A batch script is for a cluster, and the usage line is no example."""
    scripts = [block for block in blocks(page, "sh") if not block.startswith("#!")]
    parts = [p for s in scripts for p in re.split(r"\n|&&", s.replace("\\\n", " "))]
    words = [shlex.split(part, comments=True) for part in parts]
    return [w[1:] for w in words if w and Path(w[0]).name == "sheaflens" and w[1] != "COMMAND"]


def having(find):
    return pytest.mark.parametrize("page", list(filter(find, PAGES)), ids=lambda page: page.name)


def write_table(path, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-in")
    config = transformers.GPT2Config(n_embd=264, n_inner=32, n_positions=128, initializer_range=0.1)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def newcomer(page, stand_in, tmp_path, monkeypatch):
    """A working folder with the models, the data and the files that a page names."""
    monkeypatch.chdir(tmp_path)
    for name in map(Path, MODELS):
        name.parent.mkdir(exist_ok=True)
        name.symlink_to(stand_in)
    for block in blocks(page, "toml"):
        Path(re.match(r"# (\S+\.toml)", block)[1]).write_text(block, "utf-8")
    write_table("my_pairs.csv", [("sentence1", "sentence2"), *sl.read_pairs()[:250]])
    write_table("my_styles.csv", [("target", "source"), *sl.read_pairs()[:20]])
    prompts = [(f"{n} [[cue:red]] cars and {n % 7} red", "ab"[n % 2]) for n in range(40)]
    write_table("prompts.csv", [("prompt", "label"), *prompts])
    twins = [
        {"prompt": f"{n} red cars and {n % 7} red", "corrupt": f"{n} red vans and {n % 7} red"}
        for n in range(40)
    ]
    rows = [json.dumps(row | {"answer": "cars", "wrong": "vans"}) for row in twins]
    Path("pairs.jsonl").write_text("\n".join(rows))

    def download(name, *source):
        return files.SAMPLES / ("facts.tsv" if name == "counterfact" else "pairs.tsv")

    monkeypatch.setattr(files, "_download", download)


@pytest.mark.examples
@pytest.mark.weights
@having(commands)
def test_commands_run(page, newcomer, tmp_path):
    group = typer.main.get_command(cli.app)
    (tmp_path / "hub").mkdir()
    for name, *options in commands(page):
        given = group.commands[name].make_context(name, list(options)).params
        if given.get("model") not in (None, *MODELS) or given.get("data"):
            continue
        # A published circuit needs trained weights, so there the names must lead to the hub.
        trained = given.get("circuit") in ("ioi", "induction")
        options = [DISTILLED if word == SMOL and trained else word for word in options]
        with chdir("hub" if trained else "."):
            assert run_cli(name, *options, *SMALLER.get(name, "").split()) == 0, options


@pytest.mark.examples
@pytest.mark.weights
@having(lambda page: blocks(page, "python"))
def test_python_examples_run(page, newcomer):
    """A page may take `sl`, `model` and `pairs` from the README."""
    names = {"sl": sl, "model": sl.load_model(GPT2), "pairs": sl.read_pairs()}
    for block in blocks(page, "python"):
        if block.startswith(">>>"):
            example = doctest.DocTestParser().get_doctest(block, names, page.name, None, 0)
            assert doctest.DocTestRunner().run(example).failed == 0
        else:
            exec(compile(block, str(page), "exec"), names)


def test_example_tables_are_read_whole(tmp_path):
    readers = {"sentence1": sl.read_pairs, "fact": sl.read_facts}
    for block in blocks(ROOT / "docs/files.md", "csv"):
        (tmp_path / "t.csv").write_text(block, "utf-8")
        read = readers[block.partition(",")[0]](tmp_path / "t.csv")
        assert read.source.describe().startswith(f"Read {len(block.splitlines()) - 1} rows")


@having(bool)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]
