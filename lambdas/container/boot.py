"""A container's start: unpacks the function's own zips from S3, and becomes `toolmask serve`."""

import io
import os
import sys
import tempfile
import zipfile

import boto3

if __name__ == "__main__":
    bucket, *keys = sys.argv[1:]
    folder, s3 = f"{tempfile.gettempdir()}/toolmask", boto3.client("s3")
    for key in keys:
        content = s3.get_object(Bucket=bucket, Key=key)["Body"].read()
        zipfile.ZipFile(io.BytesIO(content)).extractall(folder)
    os.environ["PYTHONPATH"] = f"{folder}:{folder}/python"
    # -S and -P keep the image's own packages out.
    os.execv(sys.executable, [sys.executable, "-S", "-P", "-m", "toolmask", "serve"])
