"""An evaluation as one NumPy `.npz` file, without pickle.

Outcomes are not stored, since they depend on the engine's layout and take little time to work out.
"""

from __future__ import annotations

import io
from datetime import datetime
from functools import partial

import numpy as np

from torchmap.arrays.backend import CPU
from torchmap.results.evaluation import Evaluation
from torchmap.results.writing import Location, write_whole
from torchmap.stored.form import packed, refusing_damage, unpacked

_FACTS = ["image_ids", "has_ids", "image_files", "image_sizes"]
_FACTS += ["normalized", "listed_classes", "notes", "about"]


def save(result: Evaluation, path: Location) -> None:
    facts = {name: getattr(result, name) for name in _FACTS}
    facts["about"] = {"saved": f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}", **result.about}
    by_field = result.image_fields() if result.image_fields else {}
    facts["image_fields"] = {k: list(map(v.get, result.image_ids)) for k, v in by_field.items()}
    np.savez(buffer := io.BytesIO(), **packed(result.inputs.for_engine(CPU), result.options, facts))
    write_whole((path, buffer.getvalue()))


def load(path: Location) -> Evaluation:
    """Open what `Evaluation.save` wrote. The analyses and the report work on it."""
    with refusing_damage(f"The saved evaluation {path}"):
        with np.load(path, allow_pickle=False) as archive:
            batch, options, header = unpacked(dict(archive))
        by_field = {k: dict(zip(header["image_ids"], v)) for k, v in header["image_fields"].items()}
        facts = {name: header[name] for name in _FACTS}
    result = Evaluation(
        options, {}, load_inputs=None, image_fields=partial(dict, by_field), **facts
    )
    return result.matched_again(inputs=batch)
