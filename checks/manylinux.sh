#!/usr/bin/env bash
# Builds the sdist, and from it a manylinux_2_28 wheel for each Python, in dist/. It needs x86-64
# and no Docker: the compiler, the old system libraries and the Pythons come from conda-forge.
source checks/common.sh
tools=$root/build/manylinux
export PATH=$root/build/builder/bin:$PATH

conda_environment "$tools/gcc" gxx_impl_linux-64=14 sysroot_linux-64=2.28
conda_environment "$tools/libstdcxx" --no-deps libstdcxx-ng=8.5
export CC=$tools/gcc/bin/x86_64-conda-linux-gnu-gcc CXX=$tools/gcc/bin/x86_64-conda-linux-gnu-g++

# As in the manylinux image, C++ symbols come from GCC 8's libstdc++, and the few that it lacks are
# linked in and hidden.
mkdir lib
echo "INPUT($tools/libstdcxx/lib/libstdc++.so.6 $("$CXX" -print-file-name=libstdc++.a))" \
  > lib/libstdc++.so
# These replace each Python's own flags, and leave out conda's paths.
"$CXX" -dumpspecs > stock.specs
export LDSHARED="$CXX -shared -specs=$PWD/stock.specs -L$PWD/lib -Wl,--exclude-libs,ALL -s"
export LDCXXSHARED=$LDSHARED CFLAGS=-DNDEBUG CXXFLAGS=-DNDEBUG
export TSENGINE_SHARED_OBJECTS=$PWD/objects

announce "The sdist"
rm -rf "$root"/dist "$root"/*.egg-info
python -m build --quiet --sdist --outdir "$root/dist" "$root"

for version in ${PYTHONS:-3.11 3.12 3.13 3.14 3.15}; do
  announce "The wheel for Python $version"
  conda_environment "$tools/$version" "python=$version" pip
  "$tools/$version/bin/python" -m pip wheel --quiet --no-deps --no-cache-dir \
    --wheel-dir "$version" "$root"/dist/*.tar.gz
  auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir "$root/dist" "$version"/*.whl
done
ls "$root/dist"
