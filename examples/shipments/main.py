"""A shipment operations board with fictional data, whose buttons run an agent."""

import argparse
import logging
import sqlite3
import sys
from pathlib import Path

from hames import Hames, errors
from werkzeug.serving import make_server

import routes
import settings
from agent import Agent
from database import Database
from server import Server
from tasks import Tasks


def port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text} is not a port; give 1 to 65535, or 0 for any")
    return int(text)


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser("examples/shipments/start", description=__doc__)
    flag = parser.add_argument
    flag("--model", help="PROVIDER/NAME; by default, the one that hames is configured for")
    flag("--base-url", help="the model's endpoint, with its key in HAMES_API_KEY")
    flag("--budget-usd", type=float, default=0.25, help="for each click, if the model has a price (%(default)s)")
    flag("--budget-tokens", type=int, default=40_000, help="for each click (%(default)s)")
    flag("--max-steps", type=int, default=8, help="model requests for each click (%(default)s)")
    flag("--port", type=port, default=8400, help="the board's, on loopback; 0 for any (%(default)s)")
    flag("--hames-port", type=port, default=8401, help="that of its hames server (%(default)s)")
    flag("--database", type=Path, required=True, help="made if it is missing (target/shipments.sqlite)")
    return parser.parse_args()


def serve(flags: argparse.Namespace) -> None:
    server = Server(flags.hames_port)
    hames = Hames(server.address, token=server.token, host="shipments")
    chosen = {key: value for key in ("model", "base_url") if (value := getattr(flags, key))}
    model = settings.users_model(hames, chosen)
    config = settings.capped(hames, model, flags.budget_usd, flags.budget_tokens, flags.max_steps)
    database = Database(flags.database)
    tasks = Tasks(Agent(hames, database, config), database)
    about = {key: config.get(key) for key in ("model", "budget_usd", "budget_tokens", "max_steps")}
    app = routes.application(database, tasks, server.address, about)
    http = make_server("127.0.0.1", flags.port, app, threaded=True)
    tasks.take_up_open_ones()
    print(f"http://127.0.0.1:{http.server_port}", flush=True)
    http.serve_forever()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="shipments: %(message)s")
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    given = parse_flags()
    try:
        serve(given)
    except errors.HamesError as error:
        sys.exit(f"shipments: {error}")
    except sqlite3.Error as error:
        sys.exit(f"shipments: cannot use {given.database}: {error}; name another file with --database")
    except OSError as error:
        sys.exit(f"shipments: {error}; check HAMES_BIN and --database")
