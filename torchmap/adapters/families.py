"""How each family of Hugging Face's detectors turns logits into detections."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import Tensor

from torchmap.errors import InputError, one_of

Activation = Literal["softmax", "sigmoid"]


@dataclass(frozen=True)
class Reading:
    """What a processor's `post_process_object_detection` does.

    Attributes:
        activation: With "softmax", the last logit means "no object".
        per_query: Each query gives its best class, as it always does with "softmax". Otherwise the
            best (query, class) pairs are kept.
        top_k: The number of those pairs, or `None` for as many as there are queries.
        of_square: Boxes are fractions of the image after it was padded to a square.
    """

    activation: Activation
    per_query: bool = False
    top_k: int | None = None
    of_square: bool = False

    def detections(self, logits: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Boxes, scores and labels from `(B, queries, classes)` and `(B, queries, 4)`."""
        if self.activation == "softmax":
            return boxes, *logits.softmax(-1)[..., :-1].max(-1)
        if self.per_query:
            best, labels = logits.max(-1)
            return boxes, best.sigmoid(), labels
        queries, classes = logits.shape[1:]
        scores, pair = (
            logits.sigmoid().flatten(1).topk(min(self.top_k or queries, queries * classes))
        )
        return boxes.take_along_dim(pair[..., None] // classes, 1), scores, pair % classes


_SOFTMAX, _PAIRS, _TOP_100 = Reading("softmax"), Reading("sigmoid"), Reading("sigmoid", top_k=100)

# By the stem of their class names. The tests compare each with its processor.
FAMILIES = {
    "Detr": _SOFTMAX,
    "TableTransformer": _SOFTMAX,
    "Yolos": _SOFTMAX,
    "ConditionalDetr": _TOP_100,
    "DabDetr": _TOP_100,
    "DeformableDetr": _TOP_100,
    "LwDetr": _TOP_100,
    "Deimv2": _PAIRS,
    "DFine": _PAIRS,
    "RfDetr": _PAIRS,
    "RTDetr": _PAIRS,
    "RTDetrV2": _PAIRS,
    "OwlViT": Reading("sigmoid", per_query=True),
    "Owlv2": Reading("sigmoid", per_query=True, of_square=True),
}
_ROLE = re.compile(
    r"((ObjectDetection|(Instance)?Segmentation)Output|(Image)?Processor(Fast|Pil)?)$"
)


def reading_of(*sources: Any, activation: Activation | None, top_k: int | None) -> Reading:
    """The reading of the first processor or output whose family is known, with what is stated."""
    kinds = [type(source) for source in sources if source is not None]
    stems = (_ROLE.sub("", base.__name__) for kind in kinds for base in kind.__mro__)
    reading = next((FAMILIES[stem] for stem in stems if stem in FAMILIES), None)
    if activation is not None:
        one_of("activation", activation, ("softmax", "sigmoid"))
        reading = replace(reading or _PAIRS, activation=activation)
    if reading is None:
        raise InputError(
            f"The model's family cannot be told from {' or '.join(k.__name__ for k in kinds)}, and "
            f"families read their logits differently. The known ones are {', '.join(FAMILIES)}. "
            "Pass the processor of one of those, or state activation='softmax' (as DETR) or "
            "'sigmoid' (as RT-DETR), or give the metric what the model's own post-processing "
            "returns at threshold=0."
        )
    return replace(reading, per_query=False, top_k=top_k) if top_k else reading
