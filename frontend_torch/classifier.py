"""A Hugging Face text classifier, as a judge of generated text."""

from collections.abc import Sequence

import torch

BATCH = 32


class Classifier:
    """Scores a text by the log-odds of one label, which do not saturate as probabilities do.

    Args:
        name: A sequence classifier's name on the hub, or its folder. No remote code is run.
        label: The label that stands for the trait, in any case. A model with one output needs none.

    Example:
        `Classifier("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "positive")`
    """

    def __init__(self, name: str, label: str | None = None) -> None:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        try:
            self.tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self.hf, loading = AutoModelForSequenceClassification.from_pretrained(
                name, trust_remote_code=False, output_loading_info=True, dtype=torch.float32
            )
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise ValueError(f"Cannot load the classifier {name} ({cause}): check it.") from error
        if loading["missing_keys"]:
            raise ValueError(
                f"{name} has no trained classifier head: give a fine-tuned classifier."
            )
        labels = self.hf.config.id2label
        wanted = str(label).casefold()
        found = [i for i, known in labels.items() if known.casefold() == wanted or len(labels) == 1]
        if not found:
            known = ", ".join(list(labels.values())[:30])
            raise ValueError(f"Say which label of {name} is the trait (--label): one of {known}.")
        self.index, self.name = found[0], f"the label {labels[found[0]]} of {name}"

    def scores(self, texts: Sequence[str]) -> list[float]:
        """One score a text. A text too long for the classifier gets the mean of its pieces."""
        context = getattr(self.hf.config, "max_position_embeddings", None) or 512
        most = min(self.tokenizer.model_max_length, context - 2)
        size = 1 if self.tokenizer.pad_token is None else BATCH
        found: list[float] = []
        for start in range(0, len(texts), size):
            batch = [text or " " for text in texts[start : start + size]]
            inputs = self.tokenizer(
                batch,
                padding=size > 1,
                truncation=True,
                max_length=most,
                return_overflowing_tokens=True,
            )
            owners = torch.tensor(inputs.pop("overflow_to_sample_mapping"))
            odds = self._log_odds({name: torch.tensor(rows) for name, rows in inputs.items()})
            found += [odds[owners == i].mean().item() for i in range(len(batch))]
        return found

    def _log_odds(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        with torch.inference_mode():
            logits = self.hf(**inputs).logits
        others = torch.arange(logits.shape[1]) != self.index
        if not others.any() or self.hf.config.problem_type == "multi_label_classification":
            return logits[:, self.index]
        return logits[:, self.index] - logits[:, others].logsumexp(1)
