"""How the files of the chat page are served. It needs no browser."""

from pathlib import Path

from serving import serve

ASSETS = Path(__file__).parents[2] / "src/server/page/assets"
TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def test_files_are_served_whole_without_a_key_under_a_strict_policy(program, bundled_model, device):
    with serve(program, bundled_model, "--api-key", "secret", device=device) as locked:
        for file in ASSETS.iterdir():
            response = locked.get("/?query" if file.suffix == ".html" else f"/page/{file.name}")
            assert (response.status, response.body) == (200, file.read_bytes())
            assert response.headers.get_content_type() == TYPES[file.suffix]
            assert response.headers["X-Content-Type-Options"] == "nosniff"
            rules = (
                rule.split() for rule in response.headers["Content-Security-Policy"].split(";")
            )
            policy = {name: sources for name, *sources in rules}
            assert policy["default-src"] == policy["frame-ancestors"] == ["'none'"]
            assert policy.pop("require-trusted-types-for") == ["'script'"]
            assert all(sources in (["'none'"], ["'self'"]) for sources in policy.values())
        assert locked.request("HEAD", "/").body == b""
        assert locked.post("/", {}).status == 405
        for path in "/page/", "/page/none.js", "/page/../metrics":
            assert locked.get(path).status == 401
