import pytest
import torch
import torch.nn.functional as F
from training.tiny import settings_with

from tsallis_attention.study.train.augment import flip_and_crop, mix_up
from tsallis_attention.study.train.learner import Learner
from tsallis_attention.study.train.settings import Augmentation


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("most", [0, 1, 4])
def test_the_views_are_exactly_the_crops_of_the_padded_image(flip, most):
    torch.manual_seed(0)
    image = torch.arange(192, dtype=torch.uint8).view(8, 8, 3)
    padded = F.pad(image.permute(2, 0, 1), (most,) * 4, "reflect").permute(1, 2, 0)
    starts = range(2 * most + 1)
    crops = [padded[top : top + 8, left : left + 8] for top in starts for left in starts]
    crops += [crop.flip(1) for crop in crops] if flip else []
    views = flip_and_crop(image.expand(3000, 8, 8, 3), Augmentation(flip=flip, crop=most / 8))
    assert torch.equal(views.unique(dim=0), torch.stack(crops).unique(dim=0))


def test_mixup_blends_the_labels_as_it_blends_the_images():
    learner = Learner(settings_with(augmentation=Augmentation(mixup=1.0)), 24, 3)
    pixels, labels = torch.randint(256, (6, 24, 24, 3), dtype=torch.uint8), torch.arange(6) % 3
    torch.manual_seed(0)
    mixed, share = mix_up(pixels, 1.0)
    torch.manual_seed(0)
    loss, _, logits = learner.losses(pixels, labels)
    torch.testing.assert_close(mixed[1], share[1] * pixels[1] + (1 - share[1]) * pixels[0])
    own, other = F.one_hot(labels).T, F.one_hot(labels.roll(1)).T
    torch.testing.assert_close(loss, F.cross_entropy(logits, (share * own + (1 - share) * other).T))
    assert share.min() >= 0.5 and share.std() > 0
