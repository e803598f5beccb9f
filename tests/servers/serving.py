"""Starts a server on loopback, sends it requests from eight clients, and prints what gpuleak should find.

A plan is a list of (path, body). The lines that allocate what a program leaks end in `# kept`.
"""

import asyncio
import http.client
import json
import logging
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import ThreadingHTTPServer

HOST = "127.0.0.1"
TIMEOUT = 60


def print_answer(kept, iterations):
    """`kept` are the leaked tensors, and `iterations` the requests to their handler, or the batches."""
    sizes = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in kept}
    print(json.dumps({"bytes": sum(sizes.values()), "iterations": iterations}))


def from_clients(send, plan):
    with ThreadPoolExecutor(8, thread_name_prefix="client") as clients:
        return list(clients.map(lambda request: send(*request), plan))


def post_all(port, plan):
    """Returns the statuses."""

    def post(path, body):
        connection = http.client.HTTPConnection(HOST, port, timeout=TIMEOUT)
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        reply = connection.getresponse()
        reply.read()
        connection.close()
        return reply.status

    return from_clients(post, plan)


def post_all_from_child(port, plan):
    order = json.dumps([port, plan])
    return json.loads(subprocess.check_output([sys.executable, __file__], input=order, text=True))


def serve_in_thread(run, stop, port, plan):
    thread = threading.Thread(target=run)
    thread.start()
    try:
        return post_all_from_child(port, plan)
    finally:
        stop()
        thread.join()


def serve_fastapi(app, plan, on_main_thread=True):
    import uvicorn

    listener = socket.create_server((HOST, 0))
    port = listener.getsockname()[1]
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))

    def stop(*_):
        server.should_exit = True

    if not on_main_thread:
        return serve_in_thread(lambda: server.run([listener]), stop, port, plan)
    with ThreadPoolExecutor(1) as pool:
        statuses = pool.submit(post_all_from_child, port, plan)
        statuses.add_done_callback(stop)
        server.run([listener])
        return statuses.result()


def serve_flask(app, plan):
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server(HOST, 0, app, threaded=True)
    return serve_in_thread(server.serve_forever, server.shutdown, server.server_port, plan)


def serve_stdlib(handler, plan):
    class Server(ThreadingHTTPServer):
        request_queue_size = 64
        daemon_threads = False

    with Server((HOST, 0), handler) as server:
        return serve_in_thread(server.serve_forever, server.shutdown, server.server_port, plan)


def serve_aiohttp(app, plan):
    from aiohttp import web

    async def serve():
        listener = socket.create_server((HOST, 0))
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        try:
            return await asyncio.to_thread(post_all, listener.getsockname()[1], plan)
        finally:
            await runner.cleanup()

    return asyncio.run(serve())


def serve_grpc(methods, plan, workers):
    """The plan names methods in place of paths. Returns the replies."""
    import grpc

    def encode(message):
        return json.dumps(message).encode()

    server = grpc.server(ThreadPoolExecutor(workers))
    handlers = {
        name: grpc.unary_unary_rpc_method_handler(method, json.loads, encode)
        for name, method in methods.items()
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Inference", handlers)])
    port = server.add_insecure_port(f"{HOST}:0")
    server.start()
    try:
        with grpc.insecure_channel(f"{HOST}:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            stubs = {name: channel.unary_unary(f"/Inference/{name}", encode, json.loads) for name in methods}
            return from_clients(lambda name, body: stubs[name](body, timeout=TIMEOUT), plan)
    finally:
        server.stop(1).wait()


if __name__ == "__main__":
    print(json.dumps(post_all(*json.load(sys.stdin))))
