"""`cl` and `git` for Wine, which hand their work to MinGW's gcc and to Linux's git.

Without arguments, `cl` does what cl.exe 19.44 was seen to do: it exits with 0, with its banner on standard error and
a line of usage on standard output. The banner is translated on other Windows (HaxeFoundation/hxcpp#280).
It takes gcc's options, not cl's, so CMake treats it as gcc.
"""

import json
import re
import socketserver
import threading
from pathlib import Path

from harness import sh

MINGW = "x86_64-w64-mingw32-gcc"
_BANNER = """
import sys
if not sys.argv[1:]:
    print("Microsoft (R) C/C++-Optimierungscompiler Version 19.42.34433 fuer x64", file=sys.stderr)
    sys.exit(print("Syntax: cl [ Option... ] Dateiname... [ /link Linkeroption... ]"))
"""
# A program under Wine cannot wait for a Linux one, so it asks a server to run that.
_CLIENT = """
import json, os, socket, sys
given = sys.stdin.read() if "--stdin" in sys.argv else ""
with socket.create_connection(("127.0.0.1", {port})) as server:
    server.sendall(json.dumps([given, os.getcwd(), {program!r}, *sys.argv[1:]]).encode() + b"\\n")
    code, output, errors = json.loads(server.makefile().read())
sys.stdout.buffer.write(output.encode())
sys.stderr.buffer.write(errors.encode())
sys.exit(code)
"""


class LinuxPrograms(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, drive_c):
        super().__init__(("127.0.0.1", 0), _Run)
        self.drive_c = drive_c
        self.cl = _BANNER + _CLIENT.format(port=self.server_address[1], program=MINGW)
        self.git = _CLIENT.format(port=self.server_address[1], program="git")
        # The compile of a file of this name sets `is_hanging`, and never ends.
        self.hangs_at = None
        self.is_hanging, self.stopped = threading.Event(), threading.Event()
        self.compiled = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.stopped.set()
        self.shutdown()
        self.server_close()


class _Run(socketserver.StreamRequestHandler):
    def handle(self):
        server, drive = self.server, f"{self.server.drive_c}/"
        given, *words = json.loads(self.rfile.readline())
        directory, *argv = (re.sub(r"(?i)c:/", drive, word.replace("\\", "/")) for word in words)
        source = Path(argv[-1]).name
        if source == server.hangs_at:
            server.is_hanging.set()
            server.stopped.wait()
            return
        server.compiled.append(source)
        done = sh(*argv, cwd=directory, input=given, check=False)
        if "-MF" in argv and not done.returncode:
            headers = Path(directory, argv[argv.index("-MF") + 1])
            headers.write_text(headers.read_text().replace(drive, "C:/"))
        self.wfile.write(json.dumps([done.returncode, done.stdout, done.stderr]).encode())
