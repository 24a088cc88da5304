"""Records timm's features for the backbones' tests: python -m tests.tasks.timm_features"""

import json
import pathlib
import zlib

import numpy as np

from capsjax.models.backbones import BACKBONES
from capsjax.models.residual import RESNETS

RECORD = pathlib.Path(__file__).parents[1] / "fixtures/timm.json"
IMAGES = np.random.default_rng(0).standard_normal((1, 45, 64, 3)).astype(np.float32)
EVERY = 37


def random_tensors(shapes):
    """A state dictionary that needs no download."""
    tensors = {}
    for name, shape in shapes.items():
        values = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)
        if len(shape) == 4:
            tensors[name] = (values - 0.5) * np.float32(4 / np.sqrt(np.prod(shape[1:])))
        else:
            tensors[name] = values + 0.5 if name.endswith(("var", "weight")) else values - 0.5
    return tensors


def main():
    import timm
    import torch

    def features(model):
        found = model.forward_features(torch.from_numpy(IMAGES).permute(0, 3, 1, 2))
        return found.permute(0, 2, 3, 1).detach().numpy().ravel()[::EVERY].tolist()

    record = {"timm": timm.__version__}
    for kind in RESNETS:
        model = timm.create_model(f"hf_hub:{BACKBONES[kind].repository}", pretrained=True).eval()
        shapes = {name: list(x.shape) for name, x in model.state_dict().items() if x.ndim}
        record[kind] = {"pretrained": features(model), "shapes": shapes}
        tensors = {name: torch.from_numpy(x) for name, x in random_tensors(shapes).items()}
        model.load_state_dict(tensors, strict=False)
        record[kind]["random"] = features(model)
    RECORD.write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
