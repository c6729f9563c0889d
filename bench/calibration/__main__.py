"""python -m bench.calibration: a Markdown table of false "yes" rates and of power."""

import argparse
import pkgutil
import sys
from importlib import import_module

from bench import calibration
from bench.calibration import Trial

OUTCOMES = ("yes", "small", "no", "inconclusive")


def main() -> None:
    topics = [m.name for m in pkgutil.iter_modules(calibration.__path__) if m.name[0] != "_"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=topics, default=topics)
    parser.add_argument("--trials", type=int, default=Trial.count)
    parser.add_argument("--seed", type=int, default=Trial.seed)
    parser.add_argument("--model", default=Trial.name)
    parser.add_argument("--pairs", help="a file of paraphrases; by default the built-in sample")
    asked = parser.parse_args()
    trial, failed = Trial(asked.trials, asked.seed, asked.model, asked.pairs), []
    print(f"| Answer | Case | Trials | {' | '.join(map(str.capitalize, OUTCOMES))} |")
    print("|---" * (3 + len(OUTCOMES)) + "|")
    for topic in asked.only:
        for rate in import_module(f"{calibration.__name__}.{topic}").rates(trial):
            case = f"{'null' if rate.null else 'effect'}: {rate.case}"
            shares = " | ".join(f"{rate.share(outcome):.1%}" for outcome in OUTCOMES)
            print(f"| `{rate.answer}` | {case} | {len(rate.outcomes)} | {shares} |", flush=True)
            failed += [] if rate.holds else [f"{rate.answer} ({rate.case})"]
    if failed:
        sys.exit(f"Noise passed too often in {', '.join(failed)}.")


if __name__ == "__main__":
    main()
