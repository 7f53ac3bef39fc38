"""What a photo shows, by ResNet-18 on the chip. It needs `pip install '.[models]'`."""

import json
import sys

import numpy as np
from common import run_example, run_model_checked
from networks import download, in_int8, resnet18, resnet_input, sample_images
from PIL import Image
from sklearn.datasets import load_sample_image

import tpugen


def classify(device: tpugen.Device, photo: str | None, int8: bool) -> None:
    try:
        image = Image.open(photo) if photo else Image.fromarray(load_sample_image("china.jpg"))
        inputs = {"image": resnet_input(image)}
    except OSError as error:
        raise tpugen.InputError(f"cannot read the photo: {error}") from None
    model = resnet18()
    if int8 or not device.chip.has_floats:
        model = in_int8(model, [{"image": x} for x in sample_images(8, seed=0)])
    logits = run_model_checked(device, model, inputs)["logits"][0]
    # The model comes without ImageNet's names, and this one's settings have them.
    names = json.loads(download("microsoft/resnet-50", "config.json").read_text())["id2label"]
    odds = np.exp(logits - logits.max())
    for index in np.argsort(-logits)[:3]:
        print(f"{odds[index] / odds.sum():<12.1%} {names[str(index)]}")


if __name__ == "__main__":
    photo = {"help": "an image file; by default, one of scikit-learn's"}
    int8 = {"action": "store_true", "help": "quantises the model first, as v1 must"}
    sys.exit(run_example(classify, __doc__, side="16", photo=photo, int8=int8))
