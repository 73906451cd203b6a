"""The chat page, in headless Chromium, against a model that recites what each test needs."""

import json
import select
import socket

import pytest

from browser import SHIFT, open_tab
from optional import find_program
from reciter import write_reciter
from serving import HOST, serve

pytestmark = pytest.mark.browser

CONTEXT = 32768
KEY = "open-sesame"
GREET, THINK, CODE, HOSTILE, HOSTILE_IN_BITS, HOSTILE_THOUGHT = "123456"
SNIPPET = 'if a < b:\n\tprint("**é**")'
# All that the Markdown may make.
TAGS = "p span em strong code pre figure figcaption button h2 h3 h4 h5 h6 hr ul ol li blockquote"
TAGS = {*TAGS.split(), "table", "tr", "th", "td"}


def hostile_lines(elsewhere):
    return [
        f'<img src="{elsewhere}/img" onerror="window.ran = 1"><script>window.ran = 1</script>',
        f'</p><iframe src="{elsewhere}/frame"></iframe><svg onload="window.ran = 1">',
        f'<meta http-equiv="refresh" content="0; {elsewhere}"><style>* {{ display: none }}</style>',
        f"![image]({elsewhere}/image) [link](javascript:window.ran=1) <{elsewhere}> &lt;b&gt;",
        'data: [DONE] <a id="send" href="/health">here</a>',
    ]


def hostile_text(elsewhere):
    """The lines as they are, and then in each place that Markdown has for text."""
    places = ["{}", "# {}", "- **{}**", "> `{}`", "| {} |", "```<img/src=/x>\n{}\n```"]
    return "\n\n".join(place.format(line) for place in places for line in hostile_lines(elsewhere))


@pytest.fixture(scope="module")
def elsewhere():
    """The address of another origin, which nothing may connect to."""
    with socket.create_server((HOST, 0)) as listener:
        yield f"http://{HOST}:{listener.getsockname()[1]}"
        assert select.select([listener], [], [], 0)[0] == []


@pytest.fixture(scope="module")
def model(tmp_path_factory, elsewhere):
    hostile = hostile_text(elsewhere)
    scripts = {
        GREET: ["Hello", " there."],
        THINK: ["Let me", " see.", "</think>", "Yes."],
        CODE: ["``", "`python\n", SNIPPET, "\n`", "``\nDone."],
        HOSTILE: [hostile],
        HOSTILE_IN_BITS: [hostile[at : at + 37] for at in range(0, len(hostile), 37)],
        HOSTILE_THOUGHT: [hostile, "</think>", "No."],
    }
    return write_reciter(tmp_path_factory.mktemp("reciter") / "reciter.gguf", scripts, CONTEXT)


@pytest.fixture(scope="module")
def start(program, model, device):
    options = "--no-think", "--parallel", 2, "--threads", 1
    return lambda *more: serve(program, model, *options, *more, device=device)


@pytest.fixture(scope="module")
def server(start):
    with start() as running:
        yield running


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with open_tab(find_program("chromium"), tmp_path_factory.mktemp("chromium")) as opened:
        yield opened


@pytest.fixture
def page(tab, server):
    """A fresh page. It must throw nothing, break no policy, and call only its own server."""
    tab.visit(server.url)
    yield tab
    assert tab.events("Runtime.exceptionThrown") == []
    assert [e for e in tab.events("Log.entryAdded") if e["entry"]["source"] == "security"] == []
    own = (f"{server.url}/page/", f"{server.url}/v1/")
    assert {r["url"] for r in requests_of(tab) if not r["url"].startswith(own)} == {
        f"{server.url}/"
    }


def requests_of(page):
    return [event["request"] for event in page.events("Network.requestWillBeSent")]


def bodies_of(page):
    return [json.loads(sent["postData"]) for sent in requests_of(page) if "postData" in sent]


def last_contents(page):
    return [message["content"] for message in bodies_of(page)[-1]["messages"]]


def send(page, text):
    page.type(text)
    page.press("Enter")


def wait_for_reply(page):
    page.wait_for("$('.reply') && !$('[aria-busy=true]')")


def ask(page, text):
    send(page, text)
    wait_for_reply(page)


def begin_endless_reply(page):
    page.evaluate("""{
        const real = fetch;
        window.fetch = (path, options) => {
            window.fetch = real;
            return real(path, {...options, body: options.body.replace("{", '{"ignore_eos":true,')});
        };
    }""")
    send(page, GREET)
    page.wait_for("$('.figures').innerText.includes('tok/s')")


# Chatting


def test_a_chat_goes_on_and_shows_the_cache(page):
    page.type("A long start. " * 10)
    page.press("Enter", SHIFT)
    ask(page, GREET)
    ask(page, GREET)
    assert page.texts(".answer") == ["Hello there."] * 2
    assert last_contents(page) == ["A long start. " * 10 + f"\n{GREET}", "Hello there.", GREET]
    cached = [int(text.split()[0]) for text in page.texts(".figures > :last-child")]
    assert cached[0] == 0
    assert cached[1] >= 64
    assert page.texts("#model") == ["reciter · 32,768 context"]


def test_reasoning_is_folded_and_follows_the_switch(page):
    ask(page, GREET)
    assert page.texts(".fold") == []
    page.press("Tab")
    page.press("ArrowRight")
    page.click("#message")
    ask(page, THINK)
    assert page.texts(".markdown") == ["Hello there.", "Yes."]
    page.click(".exchange:last-child summary")
    assert page.texts(".reasoning") == ["Let me see."]
    page.click("label:has([value=off])")
    page.click("#message")
    ask(page, GREET)
    assert [body["enable_thinking"] for body in bodies_of(page)] == [None, True, False]
    assert bodies_of(page)[-1]["messages"][3]["reasoning_content"] == "Let me see."


def test_code_is_copied_exactly(page):
    ask(page, CODE)
    assert page.texts("figcaption span") == ["python"]
    page.click("figure button")
    assert page.texts("figure button") == ["Copied"]
    page.click("#message")
    page.call("Input.dispatchKeyEvent", type="keyDown", commands=["paste"])
    assert page.wait_for("$('#message').value") == SNIPPET


def test_retry_edit_and_new_chat(page):
    ask(page, GREET)
    ask(page, CODE)
    page.click(".exchange:last-child .retry")
    wait_for_reply(page)
    assert bodies_of(page)[2] == bodies_of(page)[1]
    assert page.texts(".bubble") == [GREET, CODE]

    page.click(".edit")
    ask(page, " again")
    assert page.texts(".bubble") == last_contents(page) == [f"{GREET} again"]

    page.click("#new-chat")
    page.press("Enter")
    assert page.texts(".exchange") == []
    ask(page, GREET)
    assert last_contents(page) == [GREET]


@pytest.mark.parametrize("means", ["#stop", "Escape", "#new-chat"])
def test_stopping_cancels_the_request(page, server, means):
    logged = len(server.log)
    begin_endless_reply(page)
    (page.press if means == "Escape" else page.click)(means)
    server.wait_for_log(" 499: ", logged)
    page.wait_for("$('#stop').hidden")
    assert page.texts(".figures strong") == ([] if means == "#new-chat" else ["Stopped"])
    assert page.texts(".error") == []
    ask(page, GREET)
    assert page.texts(".answer")[-1] == "Hello there."


def test_the_view_follows_a_reply_until_the_user_scrolls_up(page):
    begin_endless_reply(page)
    page.wait_for("$('main').scrollTop > 100")
    page.call("Input.dispatchMouseEvent", type="mouseWheel", x=500, y=300, deltaX=0, deltaY=-1e6)
    below = "$('main').scrollHeight - $('main').scrollTop - $('main').clientHeight"
    page.wait_for(f"{below} > 50")
    top, height = page.evaluate("[$('main').scrollTop, $('main').scrollHeight]")
    page.wait_for(f"$('main').scrollHeight > {height + 100}")
    assert page.evaluate("$('main').scrollTop") <= top
    page.press("Escape")


def test_a_phone_has_room_for_everything(page, server):
    page.visit(server.url, width=320, height=568, phone=True)
    page.click("#message")
    page.type("w" * 200 + HOSTILE)
    page.click("#send")
    wait_for_reply(page)
    assert (
        page.evaluate("[document.documentElement, $('main')].map(n => n.scrollWidth)") == [320] * 2
    )
    page.wait_for("$('.foot').getBoundingClientRect().bottom <= $('footer').offsetTop")


# Failures


def test_a_chat_that_is_too_long_says_what_to_do(page):
    ask(page, "~" * CONTEXT)
    [error] = page.texts(".error")
    assert str(CONTEXT) in error
    assert "start a new chat" in error


def test_the_key_is_asked_for_and_a_lost_server_is_reported(tab, start):
    with start("--api-key", KEY) as locked:
        tab.visit(locked.url)
        tab.wait_for("$('dialog').open")
        tab.click("#key-cancel")
        tab.click("#message")
        send(tab, GREET)
        tab.wait_for("$('dialog').open")
        send(tab, "wrong")
        tab.wait_for("$('dialog').open")
        assert tab.texts(".error") == ["The server refused that key."]
        ask(tab, KEY)
        assert tab.texts(".answer") == ["Hello there."]

        tab.click("#new-chat")
        begin_endless_reply(tab)
        locked.process.kill()
        locked.wait()
    wait_for_reply(tab)
    assert tab.texts(".error") == ["The connection broke before the reply was complete."]
    tab.click(".retry")
    wait_for_reply(tab)
    assert tab.texts(".error") == ["The server cannot be reached. Is it still running?"]


# Model text


@pytest.mark.parametrize("cue", [HOSTILE, HOSTILE_IN_BITS, HOSTILE_THOUGHT])
def test_hostile_text_stays_text(page, elsewhere, cue):
    if cue == HOSTILE_THOUGHT:
        page.evaluate("$('[value=on]').click()")
    question = hostile_lines(elsewhere)[0] + cue
    ask(page, question)
    assert page.texts(".bubble") == [question]
    shown = page.evaluate("$$('.markdown').map(node => node.textContent).join('')")
    assert [shown.count(line) for line in hostile_lines(elsewhere)] == [6] * 5
    assert set(page.evaluate("$$('.markdown *').map(node => node.localName)")) <= TAGS
    names = page.evaluate("$$('.markdown *').flatMap(node => node.getAttributeNames())")
    assert set(names) <= {"class", "dir"}
    assert page.evaluate("window.ran") is None


@pytest.fixture
def markdown(page):
    """Defines draw(pieces), which gives the element that the page's Markdown makes of them."""
    page.evaluate("""import("/page/markdown.js").then(({ Markdown }) => {
        window.draw = (pieces, root = document.createElement("div"), afterEach = () => {}) => {
            const markdown = new Markdown(root);
            for (const piece of pieces) {
                markdown.append(piece);
                afterEach();
            }
            return root;
        };
    })""")
    return page


SHAPES = {
    "*a* **b** ***c*** `*d*`": "p(em(a) strong(b) strong(em(c)) code(*d*))",
    "2*3*4, a * b * c, snake_case_ \\*d\\* **open": "p(2*3*4, a * b * c, snake_case_ *d* **open)",
    "# A\r\n---\n> b\n\nc": "h2(A)hr()blockquote(b)p(c)",
    "1. a\n   - b\n\n2. c\n\nd": "ol(li(p(a)ul(li(p(b))))li(p(c)))p(d)",
    "- a\n  ```\n   b\n  ```": "ul(li(p(a)figure(figcaption(button(Copy))pre(code( b\n)))))",
    "````\n```\n````\na": "figure(figcaption(button(Copy))pre(code(```\n)))p(a)",
    "| a | b |\n|:-|--|\n| c \\| d | - |": "table(tr(th(a)th(b))tr(td(c | d)td(-)))",
}


def test_markdown_has_the_usual_shapes(markdown):
    shapes = markdown.evaluate(f"""{{
        const inside = (node) => [...node.childNodes].map(shape).join("");
        const shape = (node) => node.data ??
            (node.localName === "span" ? inside(node) : `${{node.localName}}(${{inside(node)}})`);
        {json.dumps(list(SHAPES))}.map((text) => inside(draw([text])));
    }}""")
    assert shapes == list(SHAPES.values())


def test_markdown_does_not_depend_on_the_cuts_and_loses_no_word(markdown):
    faulty = markdown.evaluate(r"""{
        const bits = ["\n", "\n", "\n\n", " ", "  ", "- ", "1. ", "# ", "> ", "|", "--", "*", "**",
                      "`", "\n```\n", "\\", "<b>", "\r", "W", "W"];
        let seed = 1;
        const pick = () => bits[(seed = seed * 48271 % 2147483647) % bits.length];
        const words = (text) => text.split("W").length;
        const texts = Array.from({length: 500}, () => Array.from({length: 40}, pick).join(""));
        texts.filter((text) => {
            const whole = draw([text]);
            return whole.innerHTML !== draw(text).innerHTML ||
                words(whole.textContent) < words(text);
        });
    }""")
    assert faulty == []


def test_a_long_reply_is_not_drawn_again_as_it_grows(markdown):
    removed = markdown.evaluate(r"""{
        const root = document.createElement("div");
        const observer = new MutationObserver(() => {});
        observer.observe(root, {childList: true, subtree: true});
        draw(["```\n", ...Array(2000).fill(["a line", " of code\n"]).flat()], root);
        observer.takeRecords().flatMap((record) => [...record.removedNodes])
            .map((node) => node.textContent);
    }""")
    assert removed == ["a line\n"] * 2000
