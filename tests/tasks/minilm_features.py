"""Records what transformers' MiniLMs give: python -m tests.tasks.minilm_features"""

import json
import pathlib

import numpy as np

from tests.tasks.dinov2_features import random_tensors

RECORD = pathlib.Path(__file__).parents[1] / "fixtures/minilm.json"
TEXTS = ["my card was swallowed by the atm ☃ yesterday", "wo ist meine überweisung? 我的卡"]
IDS = np.array([[101, 7, 100, 30, 9, 102], [101, 12, 102, 0, 0, 0]])
REPOSITORIES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
EVERY = 7


def main():
    import torch
    import transformers

    def means(model, ids, mask):
        """Each text's mean token, standardised."""
        mask = torch.as_tensor(mask)
        tokens = model.eval()(torch.as_tensor(ids), mask.long()).last_hidden_state
        sums = (tokens * mask[..., None]).sum(1).detach().numpy()
        found = (sums - sums.mean(1, keepdims=True)) / sums.std(1, keepdims=True)
        return found.ravel()[::EVERY].tolist()

    record = {"transformers": transformers.__version__}
    for kind, name in REPOSITORIES.items():
        given = transformers.AutoTokenizer.from_pretrained(name)(TEXTS, padding=True)
        model = transformers.BertModel.from_pretrained(name)
        record[kind] = means(model, given["input_ids"], given["attention_mask"])
    sizes = {"num_hidden_layers": 1, "vocab_size": 128, "intermediate_size": 32}
    model = transformers.BertModel(transformers.BertConfig.from_pretrained(name, **sizes), False)
    record["shapes"] = {k: x.shape for k, x in model.state_dict().items()}
    model.load_state_dict({k: torch.tensor(x) for k, x in random_tensors(record["shapes"]).items()})
    record["random"] = means(model, IDS, IDS > 0)
    RECORD.write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
