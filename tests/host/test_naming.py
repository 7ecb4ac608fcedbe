import pytest


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("NVIDIA GeForce GTX 1080 Ti", "6.1"),
        ("gtx1080ti", "6.1"),
        ("4090", "8.9"),
        ("V100", "7.0"),
        ("A100-SXM4-80GB", "8.0"),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "8.0"),
        ("T4", "7.5"),
        ("Quadro RTX 6000", "7.5"),
        ("RTX A6000", "8.6"),
        ("RTX 6000 Ada", "8.9"),
        ("RTX 6000D", "12.0"),
        ("GeForce GTX 105...", "6.1"),
        ("sm_120", "12.0"),
        ("8.6", "8.6"),
    ],
)
def test_a_name_gives_its_capability(envgen, name, capability):
    ran = envgen("detect", "--gpu", name, "--platform", "linux-x86_64", "--json")
    assert ran.json["gpus"][0]["capability"] == capability


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("RTX 6000", "ambiguous"),
        ("TITAN X", "ambiguous"),
        ("GT 730", "ambiguous"),
        ("NVIDIA GeForce ...", "cut off"),
        ("NVIDIA GeForce RTX 3050 ...", "cut off"),
        ("RTX 4095", "Similar names: NVIDIA GeForce RTX 4"),
    ],
)
def test_a_doubtful_name_is_never_guessed(envgen, name, complaint):
    envgen("plan", "--gpu", name, "--platform", "linux-x86_64").failed(2, complaint, "nvidia-smi -L")
