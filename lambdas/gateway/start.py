"""The server under Lambda Web Adapter: `toolmask serve`, by the shortest way."""

import gc
import logging
import os
import threading

if __name__ == "__main__":
    gc.disable()  # Starting up makes many objects and little garbage.
    from toolmask.selection.encoder import Encoder
    from toolmask.selection.encoder_files import locate_encoder

    # Loading it needs no interpreter lock, so it goes on beside the imports below.
    threading.Thread(target=Encoder, args=[locate_encoder()]).start()
    from toolmask.server.factory import build_app
    from toolmask.server.process import listen, run
    from toolmask.settings import Settings

    logging.basicConfig(format="%(name)s: %(message)s")
    app = build_app(Settings.from_environment(os.environ))
    gc.freeze()
    gc.enable()
    run(app, listen("127.0.0.1", int(os.environ["AWS_LWA_PORT"])))
