import shutil

import pytest
from playwright.sync_api import sync_playwright

from inference import plots
from inference.compare import compare

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_the_page_searches_and_sorts_with_no_network(example, tmp_path):
    result = compare(example, out=tmp_path)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page(offline=True)
        faults = []
        requests = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.locator(".answer").inner_text() == result.answer
        genes = page.locator("section").nth(1)
        genes.get_by_role("button", name="log2 effect").click()
        assert genes.locator("tbody td").first.inner_text() == result.genes.log2_effect.idxmin()
        genes.locator("input").fill("ex17")
        assert genes.locator("tbody tr:visible td:first-child").all_inner_texts() == ["G17"]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 200)")
    assert not faults and all(url.startswith(("file:", "data:")) for url in requests)


def test_a_genes_plots_show_its_isoforms_and_all_its_fragments(example):
    labels = [label.get_text() for label in plots.gene(example, "EX2").axes[-2].get_yticklabels()]
    assert sorted(labels) == ["TX02.1", "TX02.2", "TX02.3"]
    split = sum(bar.get_height() for bar in plots.exon_bias(example, "EX2").axes[2].patches)
    assert split == pytest.approx(example.unpooled.gene_counts.sel(gene="G02").sum().item(), rel=0.01)
