"""Downloads ResNet-50 and writes resnet.mlir, weights.npz and labels.txt into the current folder."""

from pathlib import Path

import numpy as np
import torch
import torchax.export
from transformers import AutoModelForImageClassification

MODEL = "microsoft/resnet-50"
# Those of its preprocessor_config.json.
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Classifier(torch.nn.Module):  # type: ignore[misc]
    """From 224 x 224 RGB bytes to the five likeliest classes and their probabilities."""

    def __init__(self) -> None:
        super().__init__()
        self.network = AutoModelForImageClassification.from_pretrained(MODEL)
        self.register_buffer("mean", torch.tensor(MEAN))
        self.register_buffer("deviation", torch.tensor(DEVIATION))

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        image = (pixels.float() / 255 - self.mean) / self.deviation
        best = self.network(image.permute(2, 0, 1)[None]).logits[0].softmax(0).topk(5)
        return best.indices.int(), best.values


def main() -> None:
    classifier = Classifier().eval()
    program = torch.export.export(classifier, (torch.zeros(224, 224, 3, dtype=torch.uint8),))
    weights, exported = torchax.export.exported_program_to_stablehlo(program)
    Path("resnet.mlir").write_text(exported.mlir_module())
    # The text has no parameter for a weight that goes unused, such as a batch norm's count of batches.
    np.savez("weights.npz", *(weights[i] for i in exported.module_kept_var_idx if i < len(weights)))
    labels = classifier.network.config.id2label
    Path("labels.txt").write_text("".join(f"{labels[i]}\n" for i in range(len(labels))))


if __name__ == "__main__":
    main()
