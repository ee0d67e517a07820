"""The 1,797 handwritten digits that come with scikit-learn (Alpaydin and Kaynak, UCI)."""

from PIL import Image

from tsallis_attention.pipeline.fetch.source import Counts, Sample, Source, split_off

SCORING_SHARE = 0.25
BRIGHTEST = 16


def counts() -> Counts:
    train, score, classes = load()
    return Counts(len(train), len(score), len(classes))


def load() -> Source:
    from sklearn.datasets import load_digits  # takes a second, which other sources need not pay

    digits = load_digits()
    pixels = (digits.images * 255 / BRIGHTEST).round().astype("uint8")
    samples = [
        Sample(str(index), Image.fromarray(image), int(label))
        for index, (image, label) in enumerate(zip(pixels, digits.target, strict=True))
    ]
    return Source(*split_off(samples, SCORING_SHARE), [str(name) for name in digits.target_names])
