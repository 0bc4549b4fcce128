"""The console's main path in Firefox."""

from browser import Console, firefox
from playwright.sync_api import expect

HAS_INK = """canvas => {
  const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((alpha, place) => place % 4 === 3 && alpha).length > data.length / 400;
}"""


def test_from_the_fleet_to_a_job_a_gpu_and_a_query(demo, playwright):
    with firefox(playwright) as other:
        console = Console(other, demo.url)
        page = console.page
        console.open("fleet", range="2h")
        for link, heading in [("llm-70b-1", "llm-70b-1"), ("gpu-005 · 5", "gpu-005 · GPU 5")]:
            assert {canvas.evaluate(HAS_INK) for canvas in page.locator("canvas").all()} == {True}
            with console.redrawing():
                page.get_by_role("link", name=link).first.click()
            expect(page.locator("h1")).to_have_text(heading)

        console.open("explore", view="table")
        page.get_by_role("textbox").click()
        page.keyboard.type("count(gpu_temp")
        page.get_by_role("option", name="DCGM_FI_DEV_GPU_TEMP").click()
        with console.redrawing():
            page.keyboard.press("Enter")
        assert console.rows("Result")[0][1] == demo.query("count(DCGM_FI_DEV_GPU_TEMP)")[0]["value"][1]
        assert console.faults == []
