@echo off
rem Runs xpubuild from a clone. The first run makes .venv; later ones go straight to it.
setlocal
set "HERE=%~dp0"
set "VENV_PYTHON=%HERE%.venv\Scripts\python.exe"
set "EXTRA=run"
if "%~1"=="test" set "EXTRA=dev"
if "%~1"=="lint" set "EXTRA=dev"
if "%~1"=="bench" set "EXTRA=dev"

rem The stamp holds pyproject.toml's size and time, and its path: a moved clone needs installing again.
for %%f in ("%HERE%pyproject.toml") do set "WANTED=%%~zf %%~tf %%~ff"
if "%EXTRA%"=="dev" for %%f in ("%HERE%requirements-dev.txt") do set "WANTED=%WANTED% %%~zf %%~tf"
set "FOUND="
if exist "%HERE%.venv\installed-%EXTRA%" set /p FOUND=<"%HERE%.venv\installed-%EXTRA%"
if exist "%VENV_PYTHON%" if "%FOUND%"=="%WANTED%" goto :run

if exist "%VENV_PYTHON%" goto :install
set "CHECK=import sys; sys.exit(sys.version_info < (3, 10))"
set "PYTHON=python"
python -c "%CHECK%" >nul 2>&1
if "%ERRORLEVEL%"=="0" goto :create
set "PYTHON=py -3"
py -3 -c "%CHECK%" >nul 2>&1
if "%ERRORLEVEL%"=="0" goto :create
echo error: xpubuild needs Python 3.10 or later. Install it with: 1>&2
echo   winget install Python.Python.3.12 1>&2
exit /b 3

:create
%PYTHON% -m venv "%HERE%.venv"
if errorlevel 1 exit /b 3

:install
echo Installing xpubuild into .venv ... 1>&2
set PROJECT=--editable "%HERE%."
if "%EXTRA%"=="dev" set PROJECT=--editable "%HERE%.[dev]" --requirement "%HERE%requirements-dev.txt"
"%VENV_PYTHON%" -m pip install --quiet --disable-pip-version-check %PROJECT% 1>&2
if errorlevel 1 exit /b 3
"%VENV_PYTHON%" -c "import os; print(os.environ['WANTED'])" >"%HERE%.venv\installed-%EXTRA%"

:run
set "_XPUBUILD_WRAPPER=invokew"
"%VENV_PYTHON%" "%HERE%tasks.py" %*
exit /b %ERRORLEVEL%
