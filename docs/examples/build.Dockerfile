# Builds a wheel. In a clone of xpubuild:
#   docker build --file docs/examples/build.Dockerfile --output dist .
FROM ubuntu:24.04 AS build
ARG TORCH=2.14
ARG ARCH=pvc,bmg
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates git python3 python3-venv
COPY . /opt/xpubuild
RUN rm -rf /opt/xpubuild/.venv
# The mount keeps compiled code and downloads from one build to the next.
RUN --mount=type=cache,target=/root/.cache/xpubuild \
    /opt/xpubuild/invokew build --distro ubuntu24 --torch $TORCH --arch $ARCH --pip-runtime --yes --workdir /work

FROM scratch
COPY --from=build /work/dist/ /
