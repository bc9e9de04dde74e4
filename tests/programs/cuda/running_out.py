"""Jobs that end by running out of device memory."""

import torch

import tensorblame
from programs import main


def block(mib):
    return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")


def fragmenting(mib, scale):
    block(960 * scale)
    blocks = [block(mib) for _ in range(960 * scale // mib)]
    del blocks[::2]
    block(200 * scale)


def no_room_for_cublas(empties_the_cache):
    import gpusim_oracle  # absent on a GPU

    weights = torch.ones(8, 8, device="cuda")
    torch.empty(torch.cuda.mem_get_info()[0] - (40 << 20), dtype=torch.uint8, device="cuda")
    torch.empty(1, device="cuda")
    if empties_the_cache:
        torch.cuda.empty_cache()
    gpusim_oracle.hold_in_other_process(0, min(torch.cuda.mem_get_info()[0], 40 << 20))
    return weights @ weights


def kept_frames(floats, has_postmortem):
    if has_postmortem:
        tensorblame.install_postmortem()
    frames = []
    for _ in range(100):
        frames.append(torch.empty(floats, device="cuda"))


if __name__ == "__main__":
    main(globals())
