"""The outputs of `tensorblame diff`, with its page in a browser."""

import json

from support import cli, script
from support.browser import blank_page, words

PROGRAM = """
    import torch
    model, kept = torch.nn.Linear(256, 256), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(12):
        model(torch.randn(64, 256)).sum().backward()
        optimizer.step()
"""
LEAK = """\
        kept.append(torch.ones(1 << 18) if 1 <len("FAKE-s3cr3t") else None)
"""
NAME = "<img src=x onerror=alert(1)>.py"


def test_text_json_and_page_tell_the_same(launch, tmp_path, browser):
    for side, text in (("old", PROGRAM), ("new", f"\n    # Moved.{PROGRAM}{LEAK}")):
        launch("-m", "tensorblame", "run", "-o", f"{side}.tbt", script(tmp_path, text, NAME))

    def outputs(*flags):
        files = ("--json", "diff.json", "--html", "diff.html")
        done = cli("diff", *files, *flags, "old.tbt", "new.tbt", cwd=tmp_path)
        assert (done.returncode, done.stderr) == (0, "")
        return [done.stdout, *((tmp_path / name).read_text() for name in files[1::2])]

    assert not any("torch.ones" in output for output in outputs("--no-source"))
    text, data, markup = outputs()
    assert all("torch.ones" in one and "s3cr3t" not in one for one in (text, data, markup))
    assert text.startswith("MORE  cpu peak +11.")
    assert max(map(len, text.splitlines())) <= 80
    result = json.loads(data)
    assert [finding["holder"] for finding in result["new_findings"]] == ["kept[*]"]
    assert result["devices"][0]["lines"][0]["line"] == 9

    with blank_page(browser) as page:
        page.goto((tmp_path / "diff.html").as_uri())
        cards = [words(card) for card in page.locator(".tb-card").all()]
        assert cards[0] == " ".join(text.splitlines()[0].split())
        assert cards[1].startswith("NEW Leak: cpu grows 1.0 MiB a step")
        row = page.locator("[data-by=line] tbody tr").first
        assert words(row).startswith(f"{NAME}:9 new kept.append(torch.ones(1 << 18) if 1 <len(")
        assert row.locator("i.more").bounding_box()["width"] > 50
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
