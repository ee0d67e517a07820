"""The `package` stage: copy the installed package to where the other stages depend on it."""

import shutil

from tsallis_attention.study.common.files import is_leftover
from tsallis_attention.study.common.layout import PACKAGE, PACKAGE_COPY
from tsallis_attention.study.params.schema import Params
from tsallis_attention.study.scaffold.pin import check_pin
from tsallis_attention.study.train.identity import BUNDLED


def run(params: Params) -> None:
    check_pin()
    shutil.rmtree(PACKAGE_COPY, ignore_errors=True)
    shutil.copytree(
        PACKAGE, PACKAGE_COPY, ignore=lambda _, names: [BUNDLED, *filter(is_leftover, names)]
    )
