"""`ewabeam-worker`: what a task manager starts to run Python, in Beam's PROCESS environment.

It stands in for the boot program of Beam's container, installs nothing and listens on no port.
"""

import argparse
import gc
import logging
import os


def main() -> None:
    parser = argparse.ArgumentParser(description="Started by Flink to run ewabeam's Python code.")
    parser.add_argument("--id", required=True)
    parser.add_argument("--provision_endpoint", required=True)
    args, _ = parser.parse_known_args()
    gc.set_threshold(100_000)  # imports make many objects and no garbage

    import grpc
    from apache_beam.portability.api import beam_provision_api_pb2, beam_provision_api_pb2_grpc
    from apache_beam.runners.worker import sdk_worker_main
    from google.protobuf import json_format, text_format

    with grpc.insecure_channel(args.provision_endpoint) as channel:
        service = beam_provision_api_pb2_grpc.ProvisionServiceStub(channel)
        request = beam_provision_api_pb2.GetProvisionInfoRequest()
        info = service.GetProvisionInfo(request, metadata=[("worker_id", args.id)]).info
    os.environ.update(
        WORKER_ID=args.id,
        PIPELINE_OPTIONS=json_format.MessageToJson(info.pipeline_options),
        RUNNER_CAPABILITIES=" ".join(info.runner_capabilities),
        CONTROL_API_SERVICE_DESCRIPTOR=text_format.MessageToString(info.control_endpoint),
        LOGGING_API_SERVICE_DESCRIPTOR=text_format.MessageToString(info.logging_endpoint),
    )
    # A worker whose task manager has died must write no more, and Beam's threads would linger.
    _, harness, _ = sdk_worker_main.create_harness(os.environ)
    try:
        harness.run()
    except BaseException:
        logging.exception("the worker failed")
        os._exit(1)
    os._exit(0)
