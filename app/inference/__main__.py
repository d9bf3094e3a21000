"""Entry point of the inference process: `python -P -m app.inference PROJECT`."""

import logging

from app.processes.child import get_parent_connection, init_child_process
from app.processes.inference_client import InferenceRequest, RequestType
from app.processes.protocol import ReplyType

NICENESS = 1  # a lower priority than the web process, and a higher one than training

logger = logging.getLogger("app.inference")


def main() -> None:
    project = init_child_process("inference", NICENESS)
    parent = get_parent_connection()

    # Imported after the set-up, so that the process exits with its parent even while torch loads.
    from app.inference.server import InferenceServer

    server = InferenceServer(project, on_encoded=lambda: parent.send_reply(ReplyType.PROGRESS, ()))
    while True:
        request: InferenceRequest = parent.receive_request()
        logger.debug("Received a request of type %s", request.request_type)
        if request.request_type == RequestType.PREPARATION:
            server.prefetch_images(request.examples, request.probed_ids)
        else:
            parent.send_reply(ReplyType.RESULT, server.handle_request(request))


if __name__ == "__main__":
    main()
