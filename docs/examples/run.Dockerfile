# Runs the wheel that build.Dockerfile has put into dist/. In a clone of xpubuild:
#   docker build --file docs/examples/run.Dockerfile --tag torch-xpu .
#   docker run --device /dev/dri --group-add "$(stat -c %g /dev/dri/renderD128)" -it torch-xpu
FROM ubuntu:24.04
# The GPU driver's libraries, from the PPA that Intel's own CI uses for Arc. The kernel's part is the host's.
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates gpg-agent software-properties-common \
    && add-apt-repository --yes ppa:kobuk-team/intel-graphics \
    && apt-get install --yes --no-install-recommends libze-intel-gpu1 libze1 intel-opencl-icd libgomp1 python3-venv
# pip brings Intel's runtime, since the wheel was built with --pip-runtime.
RUN --mount=source=dist,target=/dist python3 -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir /dist/*.whl numpy
ENV PATH=/opt/venv/bin:$PATH
CMD ["python"]
