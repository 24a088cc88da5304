"""Records the tokens that transformers' DINOv2 gives: python tests/tasks/dinov2_features.py"""

import json
import pathlib
import zlib

import numpy as np

RECORD = pathlib.Path(__file__).parents[1] / "fixtures/dinov2.json"
IMAGES = np.random.default_rng(0).standard_normal((1, 42, 70, 3)).astype(np.float32)
EVERY = 41


def random_tensors(shapes):
    """A state dictionary that needs no download."""

    def tensor(name, shape):
        values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
        is_matrix = name.endswith("weight") and len(shape) > 1
        return values / np.float32(np.sqrt(np.prod(shape[1:])) if is_matrix else 1)

    return {name: tensor(name, shape) for name, shape in shapes.items()}


def main():
    import huggingface_hub
    import safetensors.numpy
    import torch
    import transformers

    def tokens(model):
        found = model.eval()(torch.from_numpy(IMAGES).permute(0, 3, 1, 2)).last_hidden_state
        return found.detach().numpy().ravel()[::EVERY].tolist()

    name, read = "facebook/dinov2-small", transformers.Dinov2Model.from_pretrained
    whole = safetensors.numpy.load_file(huggingface_hub.hf_hub_download(name, "model.safetensors"))
    shapes = {k: x.shape for k, x in whole.items() if ".layer." not in k or ".layer.0." in k}
    state = {k: torch.from_numpy(x) for k, x in random_tensors(shapes).items()}
    config = transformers.Dinov2Config.from_pretrained(name, num_hidden_layers=1)
    record = {"transformers": transformers.__version__, "shapes": shapes}
    record["pretrained"] = tokens(read(name))
    record["random"] = tokens(read(None, config=config, state_dict=state))
    RECORD.write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
