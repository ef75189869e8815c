"""The board's HTTP routes. A real product would check its user's login in `guard`."""

from pathlib import Path

import flask
from flask.typing import ResponseReturnValue
from hames import errors
from werkzeug.exceptions import HTTPException

from database import Database, Refused, Row
from tasks import Tasks

# In place of a bundler.
SDK = Path(__file__).resolve().parents[2] / "sdk/typescript/dist"


def board_of(database: Database) -> list[Row]:
    """Each shipment, with its open task and the last results of both kinds."""
    tasks, board = database.tasks(), []
    for shipment in database.shipments():
        own = [task for task in tasks if task["shipment"] == shipment["id"]]
        done = [task for task in own if task["outcome"] == "done"]
        news = [record["text"] for record in database.records(shipment["id"]) if record["kind"] == "Tracking"]
        more = {
            "cause": news[-1] if news else "",
            "open": next((task for task in own if not task["outcome"]), None),
            "comparison": next((task for task in done if not task["service"]), None),
            "rebooking": next((task for task in own if task["service"] and task["outcome"]), None),
        }
        board.append(shipment | more)
    return board


def application(database: Database, tasks: Tasks, hames_address: str, about: Row) -> flask.Flask:
    app = flask.Flask(__name__, static_folder="page", static_url_path="")
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]
    policy = (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; "
        f"connect-src 'self' {hames_address.replace('http', 'ws', 1)}; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    )

    def origin() -> str:
        return f"http://{flask.request.host}"

    @app.before_request
    def guard() -> None:
        # Browsers name the origin of every POST, and of any GET whose answer another site could read.
        claimed = flask.request.origin or (origin() if flask.request.method != "POST" else None)
        if claimed != origin():
            flask.abort(403, "This request did not come from the board's own page. Open the board and click there.")

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers["Content-Security-Policy"] = policy
        response.headers["Cache-Control"] = "no-store"
        response.headers["Referrer-Policy"] = "same-origin"
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    @app.errorhandler(HTTPException)
    @app.errorhandler(Refused)
    @app.errorhandler(errors.HamesError)
    def explain(error: Exception) -> flask.Response:
        """As plain text, which the button shows."""
        if isinstance(error, HTTPException):
            return flask.Response(error.description, error.code, mimetype="text/plain")
        return flask.Response(str(error), 409 if isinstance(error, Refused) else 502, mimetype="text/plain")

    @app.get("/")
    def page() -> ResponseReturnValue:
        return app.send_static_file("index.html")

    @app.get("/hames/<name>.js")
    def sdk(name: str) -> ResponseReturnValue:
        return flask.send_from_directory(SDK, f"{name}.js")

    @app.get("/board")
    def board() -> ResponseReturnValue:
        return about | {"shipments": board_of(database)}

    @app.route("/shipments/<shipment>/compare", methods=["GET", "POST"])
    @app.route("/shipments/<shipment>/rebook/<service>", methods=["GET", "POST"])
    def ticket(shipment: str, service: str | None = None) -> ResponseReturnValue:
        """A button's `src`. A POST starts its task, and a GET rejoins one."""
        if not (database.service(shipment, service) if service else database.services(shipment)):
            flask.abort(404, "No such service is on offer for this shipment. Reload the board.")
        if flask.request.method == "POST":
            session = tasks.begin(shipment, service)
        elif found := tasks.find(flask.request.args.get("session", ""), shipment, service):
            session = found
        else:
            flask.abort(404, "The board knows no such task. Start it again.")
        minted = session.token(["watch", "approve", "interrupt"], origins=[origin()])
        return {"address": hames_address, "session": session.id, "token": minted["token"]}

    return app
