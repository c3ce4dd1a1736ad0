def test_the_report_plays_its_clips_offline_and_calls_its_ratings_simulated(finished, browser):
    page, trouble = browser.new_page(viewport={"width": 390, "height": 2000}), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: request.url.startswith("http") and trouble.append(request.url))
    page.goto((finished / "reports/report.html").as_uri())
    assert page.locator("h1").inner_text().startswith("Nothing is promoted")
    assert page.get_by_text("ratings behind this reward are simulated").is_visible()
    assert page.get_by_text("evaluate.vbench is not set").is_visible()
    assert page.get_by_text("timm/resnet18.a1_in1k").count() == 4
    row = page.locator("article").first
    row.scroll_into_view_if_needed()
    clips = "[...document.querySelector('article').querySelectorAll('video')]"
    page.wait_for_function(f"{clips}.every(clip => clip.currentTime > 0.2)")
    row.get_by_label("pause or play").click()
    frame = int(row.locator("output").inner_text().split()[0])
    row.get_by_label("frame on").click()
    assert page.evaluate(f"{clips}.map(clip => Math.floor(clip.currentTime * 8))") == [frame % 9] * 4
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert trouble == []
