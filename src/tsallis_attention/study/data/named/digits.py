"""The 1,797 handwritten digits that come with scikit-learn (Alpaydin and Kaynak, UCI)."""

from tsallis_attention.study.data.listing import Counts, Sample, Source
from tsallis_attention.study.data.splitting import split_off

SCORING_SHARE = 0.25
BRIGHTEST = 16


class Digits:
    counts = Counts(train=1347, score=450, classes=10)
    archive = None

    def load(self) -> Source:
        from sklearn.datasets import load_digits  # takes a second, which other sources need not pay

        digits = load_digits()
        pixels = (digits.images * 255 / BRIGHTEST).round().astype("uint8")
        samples = [
            Sample(str(index), image, int(label))
            for index, (image, label) in enumerate(zip(pixels, digits.target, strict=True))
        ]
        train, score = split_off(samples, SCORING_SHARE)
        return Source({"train": train, "score": score}, [str(n) for n in digits.target_names])


DATA_SETS = {"digits": Digits()}
