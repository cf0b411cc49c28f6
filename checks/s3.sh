#!/usr/bin/env bash
# Runs the tests of jobs on other file systems against MinIO, which it starts on 127.0.0.1.
# MinIO comes from conda-forge, into build/minio. Arguments go to pytest.
source checks/common.sh
server=$root/build/minio/bin/minio
python=$root/.venv/bin/python

conda_environment "$root/build/minio" minio-server

# Nothing may find the caller's own keys or endpoint, or ask a metadata service for any.
unset "${!AWS_@}" "${!MINIO_@}" http_proxy https_proxy all_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY
export AWS_EC2_METADATA_DISABLED=true AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
key=dummy secret=dummy-secret region=us-east-1
endpoint=$("$python" -c "
import socket
print('%s:%d' % socket.create_server(('127.0.0.1', 0)).getsockname())")

announce "MinIO on $endpoint"
mkdir data
HOME=$scratch MINIO_ROOT_USER=$key MINIO_ROOT_PASSWORD=$secret MINIO_SITE_REGION=$region \
  MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off MINIO_BROWSER=off \
  "$server" server --quiet --address "$endpoint" data > server.log 2>&1 &
pid=$!
trap 'kill $pid && wait $pid; rm -rf "$scratch"' EXIT

options="scheme=http&endpoint_override=$endpoint&region=$region&allow_bucket_creation=true"
export TSENGINE_TEST_S3="s3://$key:$secret@{}?$options"
"$python" - "$endpoint" << 'PYTHON' || fail "MinIO did not start: $(cat server.log)"
import os, sys, time, urllib.request
from pyarrow import fs

for attempt in range(60):
    try:
        urllib.request.urlopen(f"http://{sys.argv[1]}/minio/health/cluster", timeout=1)
        break
    except OSError:
        time.sleep(0.5)
filesystem, bucket = fs.FileSystem.from_uri(os.environ["TSENGINE_TEST_S3"].format("bucket"))
filesystem.create_dir(bucket)
PYTHON

cd "$root"
"$python" -m pytest tests/jobs/test_{dask,file_systems}.py -k s3 "$@"
