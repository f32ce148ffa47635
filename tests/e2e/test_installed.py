"""What scripts/check-packages asks of the binary from each kind of package."""

import requests


def test_the_binary_alone_guards_a_call_and_serves_the_dashboard_with_its_charts(serve):
    guard = serve()

    def page(path):
        response = requests.get(guard.admin_url + path, timeout=30)
        assert response.status_code == 200
        return response.text

    assert requests.get(f"{guard.url}/api/", timeout=30).text == "ok"
    assert "assets/main.js" in page("/")
    assert "uPlot as default" in page("/assets/uplot.js")
    assert ".uplot" in page("/assets/uplot.css")
    assert "MIT License" in page("/assets/uplot-licence.txt")
