import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sheaflens.data import read_pairs

REWRITE = {"prompt": "{} is", "subject": "A", "relation_id": "r", "target_true": {"str": "B"}}
GLUE = "/datasets/nyu-mll/glue/resolve/main/{}/train-00000-of-00001.parquet"
SERVED = {  # PAWS is missing on purpose.
    GLUE.format("mrpc"): {"sentence1": ["m", "x"], "sentence2": ["n", "y"], "label": [1, 0]},
    GLUE.format("qqp"): {"question1": ["q"], "question2": ["r"], "label": [1], "idx": [0]},
    "/datasets/azhx/counterfact/resolve/main/data/train-00000-of-00001-05d11247db7abce8.parquet": {
        "requested_rewrite": [REWRITE]
    },
}
CLIENT = """
import json, sys
from sheaflens.data import read_facts, read_pairs

out = {"early": [name for name in ("pyarrow", "huggingface_hub") if name in sys.modules]}
for pairs in map(read_pairs, ["mrpc", "QQP"]):
    out[pairs.source.name] = list(pairs)
out["counterfact"] = read_facts("counterfact")[0].expressions
try:
    read_pairs("paws")
except ValueError as error:
    out["paws"] = str(error)
print(json.dumps(out | {"heavy": [name for name in ("torch", "jax") if name in sys.modules]}))
"""


class StandInHub(BaseHTTPRequestHandler):
    def do_GET(self):
        body = b""
        if self.path in SERVED:
            pq.write_table(pa.table(SERVED[self.path]), sink := pa.BufferOutputStream())
            body = sink.getvalue().to_pybytes()
        self.send_response(200 if body else 404)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandInHub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_downloads(hub, tmp_path):
    # A new process, because huggingface_hub reads its settings on import.
    env = {
        name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGG"))
    }
    env.pop("TRANSFORMERS_OFFLINE", None)
    env |= {"HF_ENDPOINT": hub, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1"}
    env |= {"no_proxy": "127.0.0.1"}
    run = subprocess.run(
        [sys.executable, "-c", CLIENT], env=env, check=False, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    out = json.loads(run.stdout)
    assert "Cannot download paws" in out.pop("paws")
    assert out == {
        "early": [],
        "mrpc": [["m", "n"]],
        "qqp": [["q", "r"]],
        "counterfact": ["A is B."],
        "heavy": [],
    }


def test_a_file_named_like_a_data_set(write, refusal, tmp_path, monkeypatch):
    write("a,b\nx,y\n", "mrpc")
    monkeypatch.chdir(tmp_path)
    assert "./mrpc" in refusal(read_pairs, "mrpc")
    assert list(read_pairs("./mrpc")) == [("x", "y")]


def test_a_path_that_is_no_file(refusal, tmp_path):
    assert "mrpc, paws, qqp" in refusal(read_pairs, tmp_path / "mprc")
    assert "Cannot read" in refusal(read_pairs, tmp_path)
