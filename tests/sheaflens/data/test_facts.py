import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sheaflens.data import Fact, read_facts, read_prompts
from sheaflens.errors import InputError

HEADER = "fact,relation,text,prompt,answer\n"
TABLE = HEADER + "f,r,one,Say,007\ng,r,other,,\nf,,two,,\nf,r,one,,\ng,r,more,,\n"
RECORD = {
    "case_id": 7,
    "requested_rewrite": {
        "prompt": "{} {x} is in",
        "subject": "Ys",
        "relation_id": "P1",
        "target_true": {"str": "Armor"},
        "target_new": {"str": "Peru"},
    },
    "paraphrase_prompts": ["{0}\nYs lies in", "Ys {x} is in"],
    "generation_prompts": ["Go to", "Go to"],
}


def test_plain_table(write):
    facts = read_facts(write(TABLE))
    assert facts[:] == (
        Fact("f", "r", ("one", "two"), "Say", "007"),
        Fact("g", "r", ("other", "more")),
    )
    assert facts.source.left_out == {"repeating an expression": 1}


def test_prompts_leave_out_facts_without_one(write):
    facts = read_prompts(write(TABLE))
    assert [fact.id for fact in facts] == ["f"]
    assert (facts.source.rows_used, facts.source.left_out["of facts without a prompt"]) == (2, 2)


def test_a_table_of_only_prompts(write, refusal):
    path = write("Prompt;Answer\nTwo and two is;4\n")
    assert list(read_prompts(path)) == [Fact("0", "", (), "Two and two is", "4")]
    assert "fact, relation and text" in refusal(read_facts, path)


def test_columns_can_be_named(write, refusal):
    path = write("Title\nID,kind,Sentence,text,cloze,answer\n007,NA,=1+1,other,Say,it\n")
    renames = {"fact": "id", "relation": "kind", "text": "sentence"}
    assert list(read_facts(path, columns=renames | {"prompt": "cloze"})) == [
        Fact("007", "NA", ("=1+1",), "Say", "it")
    ]
    assert read_prompts(path, columns="Prompt = cloze, answer=kind")[0].answer == "NA"
    assert "--fact-columns NAME=COLUMN" in refusal(read_facts, path)
    assert "no column is named z" in refusal(read_facts, path, columns=renames | {"prompt": "z"})
    for columns in ("id,kind", "txet=sentence", "text=", "text=a,text=b"):
        with pytest.raises(InputError, match="out of fact, relation, text, prompt, answer"):
            read_facts(path, columns=columns)


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".parquet"])
def test_counterfact(write, suffix):
    other = RECORD["requested_rewrite"] | {"subject": "Is"}
    records = [RECORD, {"case_id": 8, "requested_rewrite": other}, RECORD]
    text = json.dumps(records) if suffix == ".json" else "\n".join(map(json.dumps, records))
    path = write(text, "facts" + suffix)
    if suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    expressions = ("Ys {x} is in Armor.", "{0}\nYs lies in Armor.", "Go to Armor.")
    assert list(read_facts(path)) == [
        Fact("7", "P1", expressions, "Ys {x} is in", "Armor", "Peru"),
        Fact("8", "P1", ("Is {x} is in Armor.",), "Is {x} is in", "Armor", "Peru"),
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", HEADER + "f,r,x\nf,s,y\n", "line 3: relation is 's', but 'r'"),
        ("a.csv", HEADER + "f,r,x\nF,r,y\n", "line 3: fact is 'F', but 'f' above"),
        ("a.csv", HEADER + "f,is a,x\ng,is\xa0a,y\n", "line 3: relation is 'is\\xa0a'"),
        ("a.csv", HEADER + "f,,x,Say,it\n", "no fact has a relation"),
        ("a.csv", "prompt,answer\nSay,\n", "line 2: answer is empty"),
        ("a.json", '[{"prompt": "Say", "answer": ["x", "y"]}]', "make it a single text"),
        ("a.csv", HEADER + "f,r,x\n", "no fact has a prompt"),
        ("a.json", json.dumps([RECORD | {"requested_rewrite": {}}]), "rewrite.prompt is empty"),
        ("a.json", json.dumps([RECORD | {"generation_prompts": "x"}]), "is not a list"),
    ],
)
def test_refusals(write, refusal, name, content, cause):
    assert cause in refusal(read_prompts, write(content, name))


def test_built_in_sample():
    assert read_facts()[:] == read_prompts(None)[:]


@pytest.mark.parametrize(("name", "count"), [("500", 500), ("merged", 3500)])
def test_public_corpus(corpora, name, count):
    facts = read_facts(path := corpora / f"counterfact/counterfact_{name}.json")
    assert len(facts) == count
    for fact, record in zip(facts, json.loads(path.read_bytes()), strict=True):
        rewrite = record["requested_rewrite"]
        prompts = [rewrite["prompt"].replace("{}", rewrite["subject"])]
        prompts += record["paraphrase_prompts"] + record.get("generation_prompts", [])
        answer = rewrite["target_true"]["str"]
        assert fact.expressions == tuple(f"{p} {answer}." for p in dict.fromkeys(prompts))


@pytest.mark.parametrize(
    ("name", "content", "answers"),
    [
        ("a.csv", "prompt,answer\nx,1900.0\ny,2.5\n,\n", ["1900", "2.5"]),
        ("a.csv", "prompt,answer\nx,2.0\ny,Lima\n", ["2.0", "Lima"]),
        ("a.csv", "prompt,answer\nx,['Lima']\n", ["Lima"]),
        ("a.jsonl", '{"prompt": "x", "answer": ["Lima"]}', ["Lima"]),
        ("a.csv", "prompt,answer\nx,1\ny,2\nx,1\nx,3\nz,\n", ["1", "2"]),
        ("a.csv", "prompt,answer\nPrompt text,Reply\nw,1\nx,2\ny,3\nz,4\nTotal,10\n", [*"1234"]),
    ],
)
def test_answers(write, name, content, answers):
    assert [fact.answer for fact in read_prompts(write(content, name))] == answers


@pytest.mark.parametrize("header", ["", "Reply\tQuery\n"])
def test_prompts_by_position(write, header):
    path = write(header + "Lima\tPeru is ruled from\nOslo\tNorway is ruled from\n", "a.tsv")
    assert [f.answer for f in read_prompts(path, columns="prompt=2,answer=1")] == ["Lima", "Oslo"]


def test_a_fact_under_two_names_counts_once(write):
    facts = read_facts(write(HEADER + "f,r,one\nf,r,two\ng,r,two\ng,r,one\nh,,three\n"))
    assert [fact.id for fact in facts] == ["f"]
    assert facts.source.lines == {
        "repeating an earlier one": (4, 5),
        "of facts without a relation": (6,),
    }
