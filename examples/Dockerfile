# In a clone: docker build -f examples/Dockerfile --build-arg EXTRAS=serve -t tensorgraph .
FROM python:3.13-slim
ARG EXTRAS=serve
RUN --mount=type=bind,target=/source pip install --no-cache-dir "/source[$EXTRAS]"
RUN useradd --create-home model && install --directory --owner model /cache
USER model
ENV TENSORGRAPH_CACHE_DIR=/cache
ENTRYPOINT ["tensorgraph"]
