def test_the_report_plays_its_clips_offline_and_calls_its_ratings_simulated(finished, browser):
    page, trouble = browser.new_page(viewport={"width": 390, "height": 2000}), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: request.url.startswith("http") and trouble.append(request.url))
    page.goto((finished / "reports/report.html").as_uri())
    assert page.locator("h1").inner_text().startswith("Nothing is promoted")
    assert page.get_by_text("ratings behind this reward are simulated").is_visible()
    assert page.locator("video").count() == 2 * 4
    page.wait_for_function("[...document.querySelectorAll('video')].every(clip => clip.currentTime > 0.2)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert trouble == []
