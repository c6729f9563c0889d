"""Making a steering vector, and searching layers and strengths, against steering-vectors."""

import copy
from dataclasses import replace

import numpy as np
import torch

import sheaflens as sl
from bench import harness, libraries, models
from sheaflens.data.prompts import sample_prompts
from sheaflens.measures.search import FACT_TOKENS, METERED_PROMPTS, Ladder
from sheaflens.measures.text_scores import contains
from sheaflens.results.details.steering import Point
from sheaflens.studies.steer.search import PUSH_TOLERANCE

# The peer reads the last token, adds no BOS and steers every token.
LIKE_THE_PEER = {"protocol": "paper", "pooling": "last"}
ASK = "Write casually."


def casual(text: str) -> float:
    return text.count("'") + text.count("!") + text.lower().count(" you")


class Peer:
    """The same steps, written with steering-vectors and `generate`, each on one whole batch."""

    def __init__(self, model: sl.Model, args) -> None:
        self.hf, self.args = model.hf, args
        self.tokenizer = copy.deepcopy(model.tokenizer)  # the library changes it
        self.tokenizer.pad_token, self.tokenizer.padding_side = self.tokenizer.eos_token, "left"

    def activations(self, styles, layers, batch_size):
        from steering_vectors import extract_activations

        tokenizer = copy.deepcopy(self.tokenizer)
        tokenizer.padding_side = "right"  # it gives no position ids, so left padding would be wrong
        pairs = list(zip(styles.target, styles.source_texts, strict=True))
        blocks = [layer - 1 for layer in layers]
        sides = extract_activations(self.hf, tokenizer, pairs, blocks, batch_size=batch_size)
        return {block + 1: [torch.cat(side[block]) for side in sides] for block in blocks}

    def vectors(self, styles, layers, batch_size):
        from steering_vectors import mean_aggregator

        read = self.activations(styles, layers, batch_size)
        return [mean_aggregator()(*read[layer]).cpu().float().numpy() for layer in layers]

    def steered(self, push):
        from steering_vectors import SteeringVector

        return SteeringVector({push[0] - 1: push[1]} if push else {}).apply(self.hf)

    def generate(self, prompts, push, steps):
        inputs = self.tokenizer(prompts, return_tensors="pt", padding=True).to(self.hf.device)
        options = {"do_sample": False, "pad_token_id": self.tokenizer.pad_token_id}
        with self.steered(push):
            ids = self.hf.generate(**inputs, max_new_tokens=steps, **options)
        new = ids[:, inputs.input_ids.shape[1] :]
        return self.tokenizer.batch_decode(new, skip_special_tokens=True), ids

    def score(self, prompts, push):
        return np.mean(list(map(casual, self.generate(prompts, push, self.args.tokens)[0])))

    def kept(self, facts, push, before=""):
        texts = (
            self.generate([before + f.prompt for f in facts], push, FACT_TOKENS)[0] if facts else []
        )
        return [contains(text, fact.answer) for text, fact in zip(texts, facts, strict=True)]

    @torch.no_grad()
    def log_probabilities(self, ids, push):
        mask = (ids != self.tokenizer.pad_token_id).long()
        inputs = {"attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(0)}
        with self.steered(push):
            logits = self.hf(ids, **inputs, use_cache=False, logits_to_keep=self.args.tokens + 1)
        return logits.logits[:, :-1].float().log_softmax(-1)

    def search(self, styles, choosing, tested, facts, plan):
        read = self.activations(styles, plan.layers, self.args.batch_sizes[0])
        known = [fact for fact, hit in zip(facts, self.kept(facts, None), strict=True) if hit]
        count = 2 * len(known) // 3 * (len(known) >= 8)
        texts, ids = self.generate(choosing, None, self.args.tokens)
        ids, unsteered = ids[:METERED_PROMPTS], np.mean(list(map(casual, texts)))
        clean, points, tried = self.log_probabilities(ids, None), [], []

        def kl(push):
            return float((clean.exp() * (clean - self.log_probabilities(ids, push))).sum(-1).mean())

        for layer, (target, source) in read.items():
            delta, scale = (target - source).mean(0), torch.cat([target, source]).norm(dim=1).mean()
            for alpha in plan.alphas:
                push = (layer, alpha * scale * delta / delta.norm())
                if (moved := kl(push)) <= plan.kl:
                    gain, hits = self.score(choosing, push), self.kept(known[:count], push)
                    within = sum(hits) >= plan.keep * len(hits)
                    points.append(Point(str(layer), alpha, moved, gain - unsteered, None, within))
                    tried.append(push)
        best = Ladder((), points, tried, None).chosen  # our rule, so that both make one choice
        chosen, (layer, vector) = points[best], tried[best]
        pushes = [None, (layer, vector)]
        for direction in torch.randn(plan.pushes, len(vector)).to(vector):
            direction *= vector.norm() / direction.norm()
            for _ in range(14):
                if abs((ratio := kl((layer, direction)) / chosen.kl) - 1) <= PUSH_TOLERANCE:
                    break
                direction /= ratio**0.5
            pushes.append((layer, direction))
        scores = [self.score(tested, push) for push in pushes]
        self.kept(known[count:], pushes[1])
        self.score([f"{ASK}\n\n{prompt}" for prompt in tested], None)
        self.kept(known[count:], None, f"{ASK}\n\n")
        return layer, chosen.alpha, scores[1] - scores[0]


def extraction(model, peer, args):
    styles, layers = sl.read_styles(), [model.layer(None)]

    def ours():
        sides = {"target": styles.target, "source": styles.source_texts}
        made = sl.steering_vector(model, **sides, layer=layers, **LIKE_THE_PEER)
        return [np.asarray(part.direction) for part in made.parts]

    def error(found):
        units = [vector / np.linalg.norm(vector) for vector in found]
        return max(np.linalg.norm(a - b) for a, b in zip(units, truth, strict=True))

    contenders, truth = {harness.OURS: ours}, ours()
    for size in args.batch_sizes if peer else ():
        contenders[f"steering-vectors, batch {size}"] = harness.Contender(
            lambda size=size: peer.vectors(styles, layers, size), warm_up=lambda: None
        )
    return harness.compare(f"a vector from {len(styles.target)} pairs", contenders, error, 1)


def search(model, peer, args):
    styles, facts = sl.read_styles(), sl.read_prompts()[:: max(1, 160 // args.facts)]
    styles = replace(styles, target=styles.target[:24], source_texts=styles.source_texts[:24])
    prompts = [prompt.text for prompt in sample_prompts(chat=False)[: args.prompts]]
    layers = sorted({max(1, model.n_layers * n // 6) for n in (2, 3, 4)})
    plan = sl.Search(layers, (0.02, 0.05, 0.1), keep=0, kl=100, finalists=len(layers))
    settings, found = sl.Settings(shuffle=False, **LIKE_THE_PEER), []

    def ours():
        plans = (plan, sl.Decoding(args.tokens), settings)
        result = sl.steering_search(
            model, styles, prompts, *plans, facts=facts, scorer=casual, ask=ASK
        )
        found[:] = [
            result[f"steering.chosen.{n}"].value for n in ("layer", "alpha", "trait_gained")
        ]
        return found

    def theirs():
        spare = min(8, len(prompts) // 3)
        return peer.search(styles, prompts[:spare], prompts[spare:], facts, plan)

    contenders = {harness.OURS: harness.Contender(ours)}
    if peer:
        contenders["steering-vectors"] = harness.Contender(theirs, warm_up=lambda: None, target=5)
    case = f"a search of {len(layers)} layers × 3 strengths, tested against 19 pushes"
    return harness.compare(case, contenders, lambda got: np.abs(np.subtract(got, found)).max(), 1)


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    models.add_model(parser)
    parser.add_argument("--prompts", type=int, default=12, help="at least 12, and at most 32")
    parser.add_argument("--facts", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=12)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[25])
    parser.add_argument("--only", choices=["extraction", "search"])
    args = parser.parse_args(argv)
    with models.loaded(args) as model:
        peer = Peer(model, args) if libraries.available("steering_vectors") else None
        cases = [case for case in (extraction, search) if args.only in (None, case.__name__)]
        rows = [row for case in cases for row in case(model, peer, args)]
    harness.report(rows, "distance from ours", args.json)


if __name__ == "__main__":
    main()
