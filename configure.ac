AC_PREREQ([2.69])
AC_INIT([tensord], [0.1.0])
AC_CONFIG_SRCDIR([engine/run/model.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CANONICAL_HOST
AM_INIT_AUTOMAKE([foreign serial-tests subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
AC_PROG_RANLIB
PKG_PROG_PKG_CONFIG

AM_CONDITIONAL([X86_64], [test "$host_cpu" = x86_64])
AM_CONDITIONAL([AARCH64], [test "$host_cpu" = aarch64])
AM_CONDITIONAL([CROSS_COMPILING], [test "$cross_compiling" = yes])

# Libraries. The oldest versions allowed are those of Ubuntu 22.04. libjpeg must be libjpeg-turbo.
# utf8proc reports the version of its ABI, which trails that of its release.

PKG_CHECK_MODULES([ENGINE], [libcjson >= 1.7.15 libzip >= 1.7.3])
PKG_CHECK_MODULES([AUDIO], [speexdsp >= 1.2rc1])
PKG_CHECK_MODULES([TEXT], [libutf8proc >= 2.4.1 libpcre2-8 >= 10.39])
PKG_CHECK_MODULES([MEDIA], [libjpeg >= 2.1.0 libpng >= 1.6.37 libwebp >= 1.2.2])
# giflib comes with no file for pkg-config.
AC_CHECK_LIB([gif], [DGifExtensionToGCB], [MEDIA_LIBS="$MEDIA_LIBS -lgif"],
  [AC_MSG_ERROR([giflib 5.1 or later is needed])])
PKG_CHECK_MODULES([API], [zlib >= 1.2.11])
PKG_CHECK_MODULES([SERVER],
  [libuv >= 1.43.0 libmicrohttpd >= 0.9.75 gnutls >= 3.7.3 libnghttp2 >= 1.43.0])
# Distributions add the limits on floods to their old versions, so only the symbol tells.
saved_LIBS=$LIBS LIBS=$SERVER_LIBS
AC_CHECK_FUNC([nghttp2_option_set_max_continuations], [],
  [AC_MSG_ERROR([nghttp2 must be 1.61 or later, or have the fix for CVE-2024-28182])])
LIBS=$saved_LIBS
# Not linked: the process that downloads loads it.
PKG_CHECK_MODULES([CURL], [libcurl >= 7.81.0])
SERVER_CFLAGS="$SERVER_CFLAGS $CURL_CFLAGS"

# Only `make check` needs CMocka.
PKG_CHECK_MODULES([CMOCKA], [cmocka >= 1.1.5], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

AC_ARG_VAR([PYTHON], [Python with the packages of requirements.txt, for tests and linters])
: ${PYTHON:='$(abs_srcdir)/.venv/bin/python'}

# Dragonbox has no pkg-config file, and installs under a folder named for its version.
AC_ARG_VAR([DRAGONBOX_CFLAGS], [compiler flags that find dragonbox/dragonbox.h])
AS_IF([test -z "$DRAGONBOX_CFLAGS"],
  [for folder in /usr/include/dragonbox-* /usr/local/include/dragonbox-*; do
     test -d "$folder" && DRAGONBOX_CFLAGS="-isystem $folder"
   done])
AC_LANG_PUSH([C++])
saved_CPPFLAGS=$CPPFLAGS
CPPFLAGS="$CPPFLAGS -std=c++17 $DRAGONBOX_CFLAGS"
AC_CHECK_HEADER([fast_float/fast_float.h], [],
  [AC_MSG_ERROR([fast_float 3.9 or later is needed; see docs/deployment.md])], [ ])
AC_CHECK_HEADER([dragonbox/dragonbox.h], [],
  [AC_MSG_ERROR([Dragonbox 1.1.3 or later is needed; see docs/deployment.md])], [ ])
CPPFLAGS=$saved_CPPFLAGS
AC_LANG_POP([C++])

# Flags.

# TD_TRY_FLAGS(VARIABLE, FLAG...) appends each flag that the toolchain takes without a warning.
AC_DEFUN([TD_TRY_FLAGS],
  [for flag in $2; do
     AC_MSG_CHECKING([whether $CC accepts $flag])
     saved_CFLAGS=$CFLAGS
     CFLAGS="$CFLAGS -Werror $flag"
     AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <string.h>]])],
       [AC_MSG_RESULT([yes]); $1="$$1 $flag"], [AC_MSG_RESULT([no])])
     CFLAGS=$saved_CFLAGS
   done])

AC_ARG_ENABLE([sanitizers],
  [AS_HELP_STRING([--enable-sanitizers@<:@=LIST@:>@],
    [build with sanitizers: address and undefined, or a list such as "thread"])],
  [], [enable_sanitizers=no])
AS_IF([test "$enable_sanitizers" = yes],
  [enable_sanitizers=address,undefined,float-cast-overflow])
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])

AS_IF([test "$enable_sanitizers" = no],
  [# These cost a few instructions per call, and none inside a loop.
   TD_TRY_FLAGS([TD_CFLAGS], [-fstack-protector-strong -fstack-clash-protection \
     -fcf-protection -mbranch-protection=standard -D_FORTIFY_SOURCE=2])],
  [TD_CFLAGS="-fsanitize=$enable_sanitizers -fno-sanitize-recover=all -fno-omit-frame-pointer"])
TD_TRY_FLAGS([TD_CFLAGS], [-fPIE -ffunction-sections -fdata-sections])
TD_TRY_FLAGS([TD_LDFLAGS], [-pie -Wl,-z,relro -Wl,-z,now -Wl,-z,noexecstack \
  -Wl,--as-needed -Wl,--gc-sections])
AS_IF([test "$enable_werror" = yes], [TD_CFLAGS="$TD_CFLAGS -Werror"])
AC_SUBST([TD_CFLAGS])
AC_SUBST([TD_LDFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
