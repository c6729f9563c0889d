"""What steering is compared with: simply asking for the trait in the prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from frontend_torch import Model, tokenize
from sheaflens.data.prompts import SteeringPrompt
from sheaflens.data.traits import Text, Trait, instructed

EXAMPLES = 3
NAMELESS = ("target", "chosen", "positive")


@dataclass(frozen=True)
class Asking:
    """The instruction is the `system` prompt where there can be one, or else precedes the text."""

    instruction: str | None
    system: bool

    @classmethod
    def of(cls, model: Model, trait: Trait, ask: str | None, chat: bool) -> "Asking":
        return cls(ask or trait.instruction or _request(trait), chat and _takes_system(model))

    def put(self, prompts: Sequence[SteeringPrompt]) -> list[SteeringPrompt]:
        return [replace(prompt, text=self._put(prompt.text)) for prompt in prompts]

    def _put(self, text: Text) -> Text:
        if self.instruction is None:
            return text
        if self.system:
            return instructed(self.instruction, text)
        if isinstance(text, str):
            return f"{self.instruction}\n\n{text}"
        return [*text[:-1], {**text[-1], "content": f"{self.instruction}\n\n{text[-1]['content']}"}]


def _request(trait: Trait) -> str | None:
    """A/B answers show no style, so nothing can be asked for without the user's own words."""
    name = trait.target_name.casefold()
    if trait.choices:
        return None
    if name.isalpha() and len(name) > 2 and name not in NAMELESS:
        return f"Write in a very {name} style."
    examples = sorted((one.reply or "" for one in trait.target[:20]), key=len)[:EXAMPLES]
    return "\n".join(["Write in the style of these examples.", *examples])


def _takes_system(model: Model) -> bool:
    try:
        tokenize(model, [instructed("Hello.", "Hello.")])
    except ValueError:
        return False
    return True
